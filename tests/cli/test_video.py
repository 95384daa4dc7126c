import errno
import io
import json
import os
import signal
import subprocess
import sys
from functools import partial

import av
import numpy as np
import pytest
from PIL import Image

from facedetect import detect, track_video
from tests.helpers.clips import (
    FACE_HEIGHT,
    find_beep_interval,
    get_center,
    make_checkered_scene,
    make_scene,
    measure_detail,
    read_clip,
    write_changing_clip,
    write_clip,
)
from tests.helpers.processes import make_environment

CENTERS = [(80 + 5 * index, 120) for index in range(30)]
PCM_TRACKS = [("pcm_s16le", 48000, "stereo")]
COMMAND = [sys.executable, "-m", "facedetect", "video"]


@pytest.fixture
def run_video(run_cli):
    return partial(run_cli, "video")


@pytest.fixture(scope="module")
def phone_clip(tmp_path_factory):
    """A face that moves along CENTERS, stored rotated."""
    return write_clip(
        tmp_path_factory.mktemp("clips") / "phone.MOV",
        (np.rot90(make_scene(center)) for center in CENTERS),
        audio_tracks=PCM_TRACKS,
        prepare=lambda _, stream: stream.set_display_rotation(-90),
    )


@pytest.fixture(scope="module")
def long_clip(tmp_path_factory):
    """A clip whose JSON exceeds a pipe's buffer, so the command blocks until it is read."""
    path = tmp_path_factory.mktemp("clips") / "long.mkv"
    return write_clip(path, [make_scene((40, 40), size=(80, 80))] * 1500, audio_tracks=PCM_TRACKS)


def read_files(directory):
    """Return the content of every file below `directory`, by path."""
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def stop_early(arguments, method):
    """Run the command, stop it after 20 frames, and check that it exits silently."""
    with subprocess.Popen(
        [*COMMAND, *arguments, "--json"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=make_environment(),
    ) as process:
        for _ in range(20):
            process.stdout.readline()
        if method == "closed pipe":
            process.stdout.close()
        else:
            process.send_signal(getattr(signal, method))
            process.stdout.read()
        assert process.stderr.read() == b""
    assert process.returncode == (141 if method == "closed pipe" else 130)


def test_json_has_a_line_for_every_frame_in_upright_coordinates(run_video, phone_clip):
    status, stdout, stderr = run_video(phone_clip, "--json")
    records = [json.loads(line) for line in stdout.splitlines()]
    assert (status, stderr) == (0, "")
    for index, (record, (x, y)) in enumerate(zip(records, CENTERS, strict=True)):
        (face,) = record.pop("faces")
        time = pytest.approx(index / 25)
        assert record == {"frame": index, "time": time, "width": 320, "height": 240}
        assert list(face) == ["id", "x", "y", "w", "h", "score", "angle", "yaw", "landmarks"]
        assert face["id"] == 1 and face["landmarks"][2] == pytest.approx((x, y + 5), abs=5)
        assert np.hypot(face["x"] + face["w"] / 2 - x, face["y"] + face["h"] / 2 - y) < 12


def test_plain_output_agrees_with_the_api(run_video, phone_clip):
    rows = [list(map(int, line.split())) for line in run_video(phone_clip).stdout.splitlines()]
    assert rows == [
        [index, face.id, face.x, face.y, face.w, face.h]
        for index, _, faces in track_video(phone_clip)
        for face in faces
    ]


def test_the_annotated_video_has_boxes_and_audio(run_video, phone_clip, tmp_path):
    assert run_video(phone_clip, "-o", tmp_path / "out.mp4") == (0, "", "")
    images, _ = read_clip(tmp_path / "out.mp4")
    for rgb, (_, _, (face,)) in zip(images, track_video(phone_clip), strict=True):
        red, green, _ = rgb[face.y + face.h - 1, face.x : face.x + face.w].mean(axis=0)
        assert green > red + 20
    assert find_beep_interval(tmp_path / "out.mp4") == pytest.approx([0.4, 1.2], abs=0.03)


def test_manual_boxes_may_extend_past_the_frame(run_video, tmp_path):
    boxes = [(-9, -9, 30, 40), (300, 200, 50, 50), (-90_000, -90_000, 200_000, 200_000)]
    faces = [dict(zip("xywh", box, strict=True)) for box in boxes]
    (faces_path := tmp_path / "faces.json").write_text(json.dumps({"frame": 0, "faces": faces}))
    clip = write_clip(tmp_path / "in.mp4", [make_scene()])
    assert run_video(clip, "--faces", faces_path, "-o", tmp_path / "out.mp4") == (0, "", "")
    red, green, _ = read_clip(tmp_path / "out.mp4")[0][0][[30, 200], [5, 310]].T.astype(int)
    assert (green > red + 20).all()


@pytest.mark.parametrize("options", [[], ["--landmarks"]])
def test_landmarks_are_drawn_on_request(run_video, tmp_path, options):
    clip = write_clip(tmp_path / "in.mp4", [make_scene((320, 240), size=(640, 480), zoom=3)] * 2)
    (face,) = next(track_video(clip)).faces
    columns, rows = np.array(face.landmarks, int).T
    assert run_video(clip, *options, "-o", tmp_path / "out.mp4") == (0, "", "")
    _, green, blue = read_clip(tmp_path / "out.mp4")[0][0][rows, columns].T.astype(int)
    assert (green > blue + 100).tolist() == [bool(options)] * 5


@pytest.mark.parametrize("style", ["blur", "mosaic", "solid"])
def test_a_face_is_hidden_in_frames_where_it_is_missed(run_video, tmp_path, style):
    centers = [(70 + 3 * index, 120) for index in range(60)]
    missed_indices = {*range(8), 14, *range(20, 50), *range(55, 60)}  # both ends, and two gaps
    frames = [
        make_checkered_scene(center) if index in missed_indices else make_scene(center)
        for index, center in enumerate(centers)
    ]
    clip, output = write_clip(tmp_path / "in.mp4", frames), tmp_path / "out.mp4"
    status, _, stderr = run_video(clip, f"--{style}", "-o", output)
    assert (status, stderr) == (0, "facedetect: hid faces in 60 of 60 frames\n")
    for original, redacted, center in zip(frames, read_clip(output)[0], centers, strict=True):
        assert measure_detail(redacted, center) < 0.25 * measure_detail(original, center)
        assert abs(redacted[5, 5].astype(int) - original[5, 5]).max() < 6


def test_each_frame_is_searched_and_redacted_at_its_own_size(run_video, tmp_path):
    landscape = make_scene((200, 90), size=(320, 180))
    portrait = make_scene((90, 200), size=(180, 320))
    clip = write_changing_clip(tmp_path / "in.h264", [landscape] * 3, [portrait] * 20)
    expected = [((320, 180), (200, 90))] * 3 + [((180, 320), (90, 200))] * 20
    for result, (size, center) in zip(track_video(clip), expected, strict=True):
        _, _, (face,) = result
        assert (result.width, result.height) == size
        assert get_center(face) == pytest.approx(center, abs=10)
        assert face.h == pytest.approx(FACE_HEIGHT, rel=0.3)
    status, stdout, _ = run_video(clip, "--blur", "--json", "-o", tmp_path / "out.mp4")
    sizes = [(record["width"], record["height"]) for record in map(json.loads, stdout.splitlines())]
    assert status == 0 and sizes == [size for size, _ in expected]
    output_centers = [(200, 160)] * 3 + [(160, 200)] * 20  # the output is 320x320
    for rgb, center in zip(read_clip(tmp_path / "out.mp4")[0], output_centers, strict=True):
        assert measure_detail(rgb, center) < 0.25 * measure_detail(landscape, (200, 90))


def test_the_anonymized_copy_has_no_cover_art_subtitles_or_metadata(run_video, tmp_path):
    def add_private_data(container, stream):
        container.metadata.update(location="+48.8577+002.2950/", title="Secret title")
        stream.metadata["handler_name"] = "Secret camera"
        container.streams.audio[0].metadata["handler_name"] = "Secret microphone"
        cover_art = container.add_stream("mjpeg", width=320, height=240, pix_fmt="yuvj420p")
        cover_art.disposition = av.stream.Disposition.attached_pic
        subtitles = container.add_mux_stream("mov_text", time_base=stream.time_base)
        jpeg = io.BytesIO()
        Image.fromarray(make_scene((160, 120))).save(jpeg, "JPEG")
        packets = [av.Packet(jpeg.getvalue()), av.Packet(b"\0\x0bSecret name")]
        for packet, packet_stream in zip(packets, (cover_art, subtitles), strict=True):
            packet.stream = packet_stream
            packet.time_base = stream.time_base
            packet.pts = packet.dts = 0
            packet.duration = 1
        return packets

    clip = write_clip(
        tmp_path / "in.mp4",
        [make_scene((80, 60), size=(160, 120))] * 5,
        audio_tracks=[("aac", 48000, "mono")],
        prepare=add_private_data,
    )
    with av.open(clip) as container:
        assert len(container.streams) == 4 and "location" in container.metadata
    assert run_video(clip, "--blur", "-o", tmp_path / "out.mp4").status == 0
    with av.open(tmp_path / "out.mp4") as container:
        assert [stream.name for stream in container.streams] == ["h264", "aac"]
        assert container.streams.video[0].frames == 5 and "location" not in container.metadata
    assert b"Secret" not in (tmp_path / "out.mp4").read_bytes()


def test_each_frames_faces_are_cropped_upright(run_video, phone_clip, tmp_path):
    status, _, stderr = run_video(phone_clip, "--crop", tmp_path, "--align", "--size", 112)
    assert (status, stderr) == (0, "")
    names = [f"phone.MOV-frame{index:06}-id1.jpg" for index in range(len(CENTERS))]
    assert sorted(os.listdir(tmp_path)) == names
    (face,) = detect(tmp_path / names[-1])
    assert face.landmarks[0] == pytest.approx((38, 52), abs=4)  # that eye in the template


def test_earlier_crops_are_replaced_only_with_overwrite(run_video, phone_clip, tmp_path):
    box = {"id": 2, "frame": 3, "x": 75, "y": 90, "w": 40, "h": 60}
    faces_path, directory = tmp_path / "faces.json", tmp_path / "crops"
    faces_path.write_text(json.dumps({"frame": [0, 29], "faces": [box, box | {"w": 20}]}))
    assert run_video(phone_clip, "--crop", directory).status == 0
    earlier_crops = read_files(directory)

    arguments = phone_clip, "--crop", directory, "--margin", 0, "--faces", faces_path
    status, stdout, stderr = run_video(*arguments)
    assert (status, stdout) == (1, "") and "--overwrite" in stderr
    assert read_files(directory) == earlier_crops

    assert run_video(*arguments, "--overwrite").status == 0
    second, first = sorted(directory.iterdir())
    assert (first.name, Image.open(second).size) == ("phone.MOV-frame000003-id2.jpg", (20, 60))
    expected = make_scene(CENTERS[3])[90:150, 75:115].astype(int)
    assert np.abs(Image.open(first) - expected).mean() < 6


def test_invalid_arguments_print_one_line_and_change_nothing(run_video, phone_clip, tmp_path):
    original = phone_clip.read_bytes()
    (tmp_path / "junk.mp4").write_bytes(original[:2000])
    for arguments, message in (
        ([phone_clip, "-o", phone_clip, "--overwrite"], "is an input"),
        ([phone_clip, "--blur"], "needs -o"),
        ([phone_clip, "--blur", "-o", tmp_path / "o.mp4", "--crop", tmp_path], "would save"),
        ([phone_clip, "--crop", phone_clip], "File exists"),
        ([phone_clip, "--crop", ""], "--crop: the path is empty"),
        ([phone_clip, "--align"], "needs --crop"),
        ([phone_clip, "--landmarks"], "needs -o"),
        ([phone_clip, "-o", tmp_path], "is a directory"),
        ([phone_clip, "-o", ""], "choose from"),
        ([phone_clip, "-o", tmp_path / "junk.mp4", "--crop", tmp_path / "crops"], "already exists"),
        ([tmp_path / "junk.mp4", "-o", tmp_path / "out.mp4"], "junk.mp4: not a video"),
    ):
        status, stdout, stderr = run_video(*arguments)
        assert (status, stdout, stderr.count("\n")) == (1, "", 1) and message in stderr
    assert phone_clip.read_bytes() == original and os.listdir(tmp_path) == ["junk.mp4"]


@pytest.mark.parametrize("command", [["video"], ["webcam", "--no-window"]])
def test_an_existing_output_is_replaced_only_with_overwrite(run_cli, command, tmp_path):
    clip = write_clip(tmp_path / "in.mkv", map(make_scene, CENTERS[:8]))
    (output := tmp_path / "out.mp4").touch()
    arguments = *command, clip, "-o", output
    assert run_cli(*arguments, "--solid").status == 0  # an empty file needs no --overwrite
    anonymized = output.read_bytes()
    status, stdout, stderr = run_cli(*arguments, "--json")
    assert (status, stdout) == (1, "") and "--overwrite" in stderr
    assert output.read_bytes() == anonymized
    assert run_cli(*arguments, "--overwrite").status == 0 and output.read_bytes() != anonymized


@pytest.mark.parametrize("failure", ["incomplete --faces", "damaged input"])
@pytest.mark.parametrize("options", [["--crop", "crops"], ["--solid", "--review", "review"]])
def test_a_failed_rerun_changes_no_existing_file(
    run_video, tmp_path, monkeypatch, options, failure
):
    monkeypatch.chdir(tmp_path)
    clip = write_clip(tmp_path / "in.mkv", map(make_scene, CENTERS), codec="mpeg4")
    arguments = [clip, "-o", "out.mp4", *options]
    assert run_video(*arguments).status == 0
    if failure == "damaged input":
        clip.write_bytes(clip.read_bytes()[: clip.stat().st_size // 2])
    else:
        box = {"id": 1, "x": 75, "y": 90, "w": 40, "h": 60}
        (tmp_path / "faces.json").write_text(json.dumps({"frame": [0, 4], "faces": [box]}))
        arguments += ["--faces", "faces.json"]
    expected = read_files(tmp_path)
    assert run_video(*arguments, "--overwrite", "--margin", 0.5).status == 1
    assert read_files(tmp_path) == expected


def test_an_incomplete_faces_file_leaves_no_video(run_video, phone_clip, tmp_path):
    (faces_path := tmp_path / "faces.json").write_text('{"frame": [0, 4], "faces": []}')
    result = run_video(phone_clip, "--solid", "--faces", faces_path, "-o", tmp_path / "out.mp4")
    assert result.status == 1 and os.listdir(tmp_path) == ["faces.json"]


def test_the_decodable_frames_of_a_damaged_file_are_redacted(run_video, tmp_path):
    clip = write_clip(
        tmp_path / "cut.mkv", map(make_scene, CENTERS), codec="mpeg4", audio_tracks=PCM_TRACKS
    )
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size // 2])
    status, _, stderr = run_video(clip, "--solid", "-o", tmp_path / "out.mp4")
    assert (status, stderr.count("\n")) == (1, 1) and "cut short" in stderr
    images, _ = read_clip(tmp_path / "out.mp4")
    assert len(images) > 5
    assert all(rgb[y, x].max() < 10 for rgb, (x, y) in zip(images, CENTERS, strict=False))


@pytest.mark.parametrize("method", ["SIGINT", "SIGTERM", "closed pipe"])
def test_stopping_early_leaves_a_playable_file(long_clip, tmp_path, method):
    stop_early([long_clip, "-o", tmp_path / "out.mp4"], method)
    _, times = read_clip(tmp_path / "out.mp4")
    assert 20 <= len(times) < 1500 and os.listdir(tmp_path) == ["out.mp4"]
    assert find_beep_interval(tmp_path / "out.mp4")[1] == pytest.approx(times[-1], abs=0.15)


@pytest.mark.parametrize("method", ["SIGINT", "closed pipe"])
def test_stopping_early_changes_no_existing_file(long_clip, tmp_path, method):
    names = "out.mp4", "long.mkv-frame000000-id1.jpg", "long.mkv-frame000001-id9.jpg"
    for name in names:
        (tmp_path / name).write_text("old")
    stop_early([long_clip, "-o", tmp_path / "out.mp4", "--crop", tmp_path, "--overwrite"], method)
    assert [(tmp_path / name).read_bytes() for name in names] == [b"old"] * 3
    assert not list(tmp_path.glob(".*"))


def test_a_full_disk_leaves_the_existing_output(long_clip, tmp_path):
    (output := tmp_path / "out.mp4").write_text("old")
    limit_file_size = ["sh", "-c", 'ulimit -f 64; exec "$@"', "sh"]
    process = subprocess.run(
        [*limit_file_size, *COMMAND, long_clip, "--overwrite", "-o", output],
        capture_output=True,
        text=True,
        env=make_environment(),
    )
    expected_message = f"facedetect: {output}: cannot write: {os.strerror(errno.EFBIG)}\n"
    assert (process.returncode, process.stderr) == (1, expected_message)
    assert read_files(tmp_path) == {output: b"old"}
