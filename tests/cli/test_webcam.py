"""`facedetect webcam` without a window, on a fake camera, files and loopback streams."""

import json
import os
import signal
import sys
import threading
from functools import partial

import pytest

from facedetect.io import live_source, video_reader
from tests.helpers.clips import (
    make_checkered_scene,
    make_scene,
    measure_detail,
    read_clip,
    write_clip,
)
from tests.helpers.live_sources import install_fake_camera, serve_mjpeg
from tests.helpers.processes import make_environment, run_python, wait_until

CENTER = 100, 120
FRAME = make_scene(CENTER)
HEADLESS_CV2 = """
class error(Exception): pass
WINDOW_AUTOSIZE = WINDOW_GUI_NORMAL = 1
def namedWindow(*_): raise error("The function is not implemented")
"""
CV2_WITHOUT_LIBGL = "raise ImportError('libGL.so.1: cannot open shared object file')"


@pytest.fixture
def run_webcam(run_cli):
    return partial(run_cli, "webcam", "--no-window")


@pytest.fixture
def server_address():
    with serve_mjpeg(FRAME) as address:
        yield address


def test_json_and_recording_from_a_file(run_webcam, tmp_path):
    clip = write_clip(tmp_path / "a.mp4", [FRAME] * 15)
    status, stdout, stderr = run_webcam(clip, "--json", "-o", tmp_path / "out.mp4")
    records = [json.loads(line) for line in stdout.splitlines()]
    assert (status, stderr, records[-1]["frame"]) == (0, "", 14)
    for record in records:
        (face,) = record["faces"]
        assert face["id"] == 1 and face["x"] < 100 < face["x"] + face["w"]
    _, times = read_clip(tmp_path / "out.mp4")
    assert times == pytest.approx([record["time"] for record in records])
    assert "is an input" in run_webcam(clip, "-o", clip, "--overwrite").stderr


def test_a_blurred_recording_hides_a_face_before_its_first_detection(run_webcam, tmp_path):
    missed = [make_checkered_scene(CENTER)]
    clip = write_clip(tmp_path / "a.mp4", missed * 6 + [FRAME] * 20 + missed * 5)
    assert run_webcam(clip, "--blur", "-o", tmp_path / "out.mp4") == (0, "", "")
    images, _ = read_clip(tmp_path / "out.mp4")
    assert max(measure_detail(rgb, CENTER) for rgb in images) < 0.3 * measure_detail(FRAME, CENTER)


def test_unplugging_the_camera_keeps_the_recording(run_webcam, monkeypatch, tmp_path):
    capture = install_fake_camera(monkeypatch, [FRAME] * 15)
    status, stdout, stderr = run_webcam("--json", "-o", tmp_path / "out.mp4")
    assert (status, stderr) == (1, "facedetect: camera 0: stopped; plug it in again\n")
    images, _ = read_clip(tmp_path / "out.mp4")
    assert len(images) == len(stdout.splitlines()) and capture.released.is_set()
    assert images[0][5, 5] == pytest.approx(FRAME[5, 5], abs=4)


def test_a_failed_recording_is_saved_beside_an_existing_file(run_webcam, monkeypatch, tmp_path):
    install_fake_camera(monkeypatch, [FRAME] * 15)
    existing_paths = [tmp_path / "out.mp4", tmp_path / "out-partial-1.mp4"]
    for path in existing_paths:
        path.write_text("old")
    status, stdout, stderr = run_webcam("--json", "-o", existing_paths[0], "--overwrite")
    assert status == 1 and "out-partial-2.mp4" in stderr
    assert [path.read_text() for path in existing_paths] == ["old"] * 2
    assert len(read_clip(tmp_path / "out-partial-2.mp4")[0]) == len(stdout.splitlines())
    assert len(os.listdir(tmp_path)) == 3


def test_a_rotated_camera_is_recorded_undistorted_and_redacted(run_webcam, monkeypatch, tmp_path):
    portrait = make_scene((120, 100), size=(240, 320))

    def generate_frames():  # each size repeats until it is reported, however slow the machine
        for rgb in FRAME, portrait:
            while f'"width": {rgb.shape[1]}' not in sys.stdout.getvalue():
                yield rgb

    install_fake_camera(monkeypatch, generate_frames())
    stdout = run_webcam("--solid", "--json", "-o", tmp_path / "out.mp4").stdout
    widths = [json.loads(line)["width"] for line in stdout.splitlines()]
    assert (widths[0], widths[-1]) == (320, 240)
    for rgb, width in zip(read_clip(tmp_path / "out.mp4")[0], widths, strict=True):
        x, y = (100, 160) if width == 320 else (160, 100)  # the output is 320x320
        assert rgb.shape == (320, 320, 3) and rgb[y - 25 : y + 25, x - 25 : x + 25].max() < 20
        assert rgb[275, 275] == pytest.approx(FRAME[0, 0], abs=6)


@pytest.mark.parametrize("output_exists", [False, True])
def test_ctrl_c_ends_a_recording_normally(run_webcam, monkeypatch, tmp_path, output_exists):
    def generate_frames():
        yield from [FRAME] * 10
        os.kill(os.getpid(), signal.SIGINT)
        while True:
            yield FRAME

    if output_exists:
        (tmp_path / "out.mp4").write_text("old")
    capture = install_fake_camera(monkeypatch, generate_frames())
    assert run_webcam("-o", tmp_path / "out.mp4", "--overwrite") == (130, "", "")
    assert capture.released.is_set() and read_clip(tmp_path / "out.mp4")[0]
    assert os.listdir(tmp_path) == ["out.mp4"]


def test_a_missing_camera(run_webcam, monkeypatch):
    install_fake_camera(monkeypatch, [], is_opened=False)
    status, _, stderr = run_webcam(987)
    assert (status, stderr.count("\n")) == (1, 1) and "camera 987" in stderr and "plug" in stderr


def test_a_busy_camera(run_webcam, monkeypatch):
    install_fake_camera(monkeypatch, [])
    assert "close any other program" in run_webcam().stderr


def test_a_camera_that_hangs_times_out(run_webcam, monkeypatch):
    monkeypatch.setattr(live_source, "READ_TIMEOUT_SECONDS", 0.2)
    monkeypatch.setattr(live_source, "_CLOSE_TIMEOUT_SECONDS", 0.01)
    unblocked = threading.Event()
    capture = install_fake_camera(monkeypatch, [FRAME], on_exhausted=unblocked.wait)
    assert "no frame for 0.2 s" in run_webcam().stderr
    unblocked.set()
    wait_until(capture.released.is_set)


def test_a_stream_is_tracked(run_webcam, server_address):
    status, stdout, stderr = run_webcam(f"http://{server_address}/live", "--json")
    assert (status, stderr) == (0, "")
    assert [face["id"] for face in json.loads(stdout.splitlines()[-1])["faces"]] == [1]


@pytest.mark.parametrize("path", ["missing", "silent", "stall"])
def test_a_failing_stream_prints_one_line_without_its_password(
    run_webcam, server_address, monkeypatch, path
):
    monkeypatch.setattr(video_reader, "READ_TIMEOUT_SECONDS", 1)
    status, _, stderr = run_webcam(f"http://me:secret@{server_address}/{path}?pwd=secret")
    assert (status, stderr.count("\n")) == (1, 1)
    assert f"http://{server_address}: " in stderr and "check" in stderr and "secret" not in stderr


@pytest.mark.parametrize(
    "arguments",
    [
        "webcam --no-window http://me:a@secret@{0}/missing",
        "webcam --no-window http://{0}/user=admin_password=secret_channel=1",
        "webcam --no-window http://{0}/missing?password=a@secret",
        "webcam --no-window http://{0}/secret@{0}/live",
        "webcam --no-window me:secret@{0}/live",
        "webcam --no-window http://{0}/live -o http://{0}/secret.mp4",
        "video http://me:secret@{0}/live",
    ],
)
def test_neither_python_nor_ffmpeg_prints_the_password(server_address, arguments):
    process = run_python("-m", "facedetect", *arguments.format(server_address).split())
    assert (process.returncode, process.stderr.count("\n")) == (1, 1)
    assert "secret" not in process.stdout + process.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
@pytest.mark.parametrize(
    "cv2_source, advice",
    [(None, "--no-window"), (HEADLESS_CV2, "headless"), (CV2_WITHOUT_LIBGL, "libgl1")],
    ids=["no display", "headless", "no libGL"],
)
def test_a_window_that_cannot_be_opened(tmp_path, cv2_source, advice):
    clip = write_clip(tmp_path / "a.mp4", [FRAME])
    if cv2_source:
        (tmp_path / "cv2.py").write_text(cv2_source)
    environment = {
        name: value
        for name, value in make_environment(tmp_path).items()
        if "DISPLAY" not in name and not name.startswith("QT_")
    }
    arguments = "-m", "facedetect", "webcam", clip
    process = run_python(*arguments, environment=environment)
    assert (process.returncode, process.stderr.count("\n")) == (1, 1) and advice in process.stderr
    if cv2_source == CV2_WITHOUT_LIBGL:  # reading a file needs no OpenCV
        assert run_python(*arguments, "--no-window", environment=environment).stdout
