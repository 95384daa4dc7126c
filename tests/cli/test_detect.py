import csv
import io
import json
import os
import pty
import shutil
import signal
import subprocess
import sys
import termios
from pathlib import Path

import av
import numpy as np
import psutil
import pytest
from PIL import Image

from facedetect import detect
from tests.helpers.paths import TEST_DATA_DIRECTORY
from tests.helpers.processes import make_environment, run_python

COMMAND = [sys.executable, "-m", "facedetect"]
LANDMARKS = np.array([[204, 101], [247, 104], [224, 127], [202, 140], [245, 143]])  # in face.jpg
MODEL_WITHOUT_LANDMARKS = TEST_DATA_DIRECTORY / "format-1.npz"


@pytest.fixture(autouse=True)
def working_directory(astronaut, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.open(astronaut).crop((0, 0, 320, 256)).save("face.jpg", quality=95)
    Image.new("L", (99, 99), 128).save("blank.png")


def is_on_face(x, y, w=0, h=0):
    return abs(x + w / 2 - 224) < 20 and abs(y + h / 2 - 118) < 25


def parse_integers(text):
    return [int(field) for field in text.split()]


def parse_csv(text):
    return list(csv.DictReader(text.splitlines()))


def save_two_faces(path):
    image = Image.new("RGB", (900, 512))
    image.paste(Image.open("face.jpg"))
    image.paste(Image.open("face.jpg").reduce(2), (600, 100))
    image.save(path)


def start_command(*arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*COMMAND, *arguments], env=make_environment(), **pipes)


def test_each_face_is_printed_as_one_line(run_cli):
    status, stdout, stderr = run_cli("face.jpg")
    [line] = stdout.splitlines()
    assert (status, stderr) == (0, "") and is_on_face(*parse_integers(line))
    assert run_cli("blank.png") == (0, "", "")
    assert run_cli("face.jpg", "--jobs", "2", "blank.png") == (0, f"{line} face.jpg\n", "")


def test_a_broken_file_is_reported_and_the_batch_continues(run_cli):
    Path("broken.jpg").write_bytes(Path("face.jpg").read_bytes()[:9000])
    status, stdout, stderr = run_cli("--json", ".")
    blank, broken, face = map(json.loads, stdout.splitlines())
    assert status == 1 and stderr == f"facedetect: {broken['error']}\n" and "broken.jpg" in stderr
    assert blank == {"file": "./blank.png", "width": 99, "height": 99, "faces": []}
    assert list(face["faces"][0]) == ["x", "y", "w", "h", "score", "angle", "yaw", "landmarks"]


def test_any_angle_reports_the_angle(run_cli):
    Image.open("face.jpg").rotate(180).save("rotated.jpg")
    [face] = json.loads(run_cli("--json", "--any-angle", "rotated.jpg").stdout)["faces"]
    assert abs(face["angle"]) > 160
    assert is_on_face(320 - face["x"], 256 - face["y"], -face["w"], -face["h"])
    assert face["landmarks"] == pytest.approx((320, 256) - LANDMARKS, abs=7)


def test_landmarks_are_printed_and_drawn(run_cli):
    [face] = json.loads(run_cli("--json", "face.jpg").stdout)["faces"]
    assert face["landmarks"] == pytest.approx(LANDMARKS, abs=7)
    assert abs(face["angle"]) < 10 and abs(face["yaw"]) < 20
    assert run_cli("--csv", "face.jpg", "-o", "plain.png").stdout.startswith(
        "file,x,y,w,h,score,frame\n"
    )
    header, row = csv.reader(
        run_cli("--csv", "--landmarks", "face.jpg", "-o", "dots.png").stdout.splitlines()
    )
    assert header[6:10] == ["angle", "yaw", "left_eye_x", "left_eye_y"] and header[-1] == "frame"
    assert list(map(float, row[6:-1])) == [face["angle"], face["yaw"], *np.ravel(face["landmarks"])]
    for x, y in face["landmarks"]:
        plain, dots = (Image.open(name).getpixel((x, y)) for name in ("plain.png", "dots.png"))
        assert plain != dots == (0xFF, 0xE0, 0x20)


def test_a_model_without_landmarks_omits_or_refuses_them(run_cli):
    [face] = json.loads(
        run_cli(
            "--json", "--model", MODEL_WITHOUT_LANDMARKS, "--min-score", "0", "face.jpg", "--best"
        ).stdout
    )["faces"]
    assert list(face) == ["x", "y", "w", "h", "score"]
    for option in "--landmarks", "--align":
        status, stdout, stderr = run_cli(
            option, "--csv", "--crop", "c", "--model", MODEL_WITHOUT_LANDMARKS, "."
        )
        assert (status, stdout, stderr.count("\n")) == (
            1,
            "",
            1,
        ) and f"{option} needs a model with landmarks" in stderr
    assert not os.path.exists("c")


def test_each_face_names_its_crop(run_cli):
    save_two_faces("two.png")
    arguments = "two.png", "--crop", "=faces", "--margin", "0"
    faces = json.loads(run_cli("--json", *arguments).stdout)["faces"]
    rows = parse_csv(run_cli("--csv", *arguments).stdout)
    assert len(faces) == 2 and list(rows[0])[-2:] == ["crop", "frame"]
    for face, row in zip(faces, rows, strict=True):
        assert Image.open(face["crop"]).size == (face["w"], face["h"])
        assert row["crop"] == f"./{face['crop']}"


@pytest.mark.parametrize("angle", [0, 50, 90, 180])
def test_crops_of_a_rotated_face_are_upright(run_cli, angle):
    Image.open("face.jpg").rotate(angle, Image.Resampling.BICUBIC, expand=True).save("a.png")
    run_cli("a.png", "--any-angle", "--best", "--crop", "upright", "--margin", "0.5")
    assert abs(detect("upright/a.png-face1.png")[0].angle) < 10
    template = "--align", "--margin", "0.5", "--size", "224"
    run_cli("a.png", "--any-angle", "--best", "--crop", "aligned", *template)
    eyes = detect("aligned/a.png-face1.png")[0].landmarks[:2]
    assert eyes == pytest.approx(np.array([[38, 52], [74, 52]]) + 56, abs=5)


@pytest.mark.parametrize("name", ["=1+1.jpg", "+a.jpg", "-a.jpg", "@a.jpg", " =a.jpg", 'a",=b.jpg'])
def test_a_path_in_csv_is_no_formula_and_names_the_same_file(run_cli, name):
    os.rename("face.jpg", name)
    [row] = parse_csv(run_cli("--csv", "--", name).stdout)
    assert row["file"][0] in ".a" and os.path.samefile(row["file"], name)
    assert is_on_face(*(int(row[key]) for key in "xywh"))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("\t=a.jpg", r"./\t=a.jpg"),
        ("a\r\n=b.jpg", r"a\r\n=b.jpg"),
        ("\x1b[2J\x7f\x9b.jpg", r"\x1b[2J\x7f\x9b.jpg"),
    ],
)
def test_control_characters_in_csv_are_escaped(run_cli, name, expected):
    os.rename("face.jpg", name)
    stdout = run_cli("--csv", name, "--crop", "faces").stdout
    [row] = parse_csv(stdout)
    assert row["file"] == expected and stdout.replace("\n", "").isprintable()


def test_unsupported_files_are_counted_by_type(run_cli):
    os.mkdir("other")
    for name in "a.dng", "b.cr2", "c.pdf", "d.jxl", "e.txt":
        Path("other", name).write_text("content")
    summary = "skipped 4 unsupported files: 2 camera raw, 1 PDF, 1 JPEG XL\n"
    status, stdout, stderr = run_cli(".")
    assert (status, stdout.count("\n"), stderr) == (0, 1, f"facedetect: {summary}")
    assert run_cli("face.jpg", "other", "--blur", "-o", "out").stderr.endswith(summary)
    assert run_cli("other") == (1, "", f"facedetect: other: no images found; {summary}")


def test_the_options_of_debians_facedetect_work(run_cli):
    save_two_faces("two.png")
    assert len(run_cli("two.png").stdout.splitlines()) == 2
    for choice in ("--best", "--biggest"):
        [line] = run_cli(choice, "-c", "--data-dir", "unused", "two.png").stdout.splitlines()
        assert len(parse_integers(line)) == 2 and is_on_face(*parse_integers(line))
    assert run_cli("-q", "face.jpg") == (0, "", "")
    assert run_cli("-q", "-c", "--best", "face.jpg") == (0, "", "")
    assert run_cli("-q", "blank.png") == (2, "", "")
    assert run_cli("--best", "--center", "blank.png") == (0, "", "")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("", "required"),
        ("--nonsense face.jpg", "--nonsense"),
        ("-q missing.jpg", "missing.jpg: No such file"),
        ("empty", "no images found"),
        ("--search face.jpg face.jpg", "recognition"),
        ("--jobs 0 face.jpg", "positive integer"),
        ("--min-score 2 face.jpg", "score"),
        ("--model nothing face.jpg", "nothing"),
        ("--json --csv face.jpg", "not allowed"),
        ("--blur face.jpg", "needs -o"),
        ("--blur --best face.jpg -o x.jpg", "visible"),
        ("--blur --crop c face.jpg -o x.jpg", "--crop"),
        ("--align face.jpg", "needs --crop"),
        ("--landmarks face.jpg", "needs --csv"),
        ("--landmarks --blur face.jpg -o x.jpg", "needs --csv"),
        ("--crop c --size 0 face.jpg", "WxH"),
        ("--crop c --margin nan face.jpg", "fraction"),
        ("face.jpg -o x.doc", "choose from"),
        ("face.jpg blank.png -o x.jpg", "directory"),
        ("face.jpg -o blank.png/x.jpg", "cannot write"),
        ("face.jpg blank.png -o -", "one input"),
        ("face.jpg --json -o -", "standard output"),
        ("face.jpg --crop -", "standard output"),
        ("explain fast -o -", "standard output"),
        ("face.jpg --crop blank.png", "blank.png"),
    ],
)
def test_a_usage_error_gives_one_line_and_status_1(run_cli, command, cause):
    os.mkdir("empty")
    status, stdout, stderr = run_cli(*command.split())
    assert (status, stdout, stderr.count("\n")) == (1, "", 1) and cause in stderr


def test_an_image_is_read_from_standard_input(run_cli, monkeypatch):
    with open("face.jpg") as file:
        monkeypatch.setattr(sys, "stdin", file)
        assert run_cli("-", "-o", "out.png") == run_cli("face.jpg")
    assert Image.open("out.png").size == (320, 256)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"text")))
    assert "standard input: not an image" in run_cli("-").stderr


def test_undecodable_names_are_preserved_and_newlines_escaped():
    for name in (b"caf\xe9.jpg", b"two\nlines.jpg"):
        shutil.copy(b"face.jpg", name)
    lines = run_python("-m", "facedetect", ".", text=False, check=True).stdout.splitlines()
    names = [line.split(maxsplit=4)[4] for line in lines]
    assert names == [b"./caf\xe9.jpg", b"./face.jpg", b"./two\\nlines.jpg"]


def test_a_code_page_that_lacks_a_name_does_not_end_the_batch():
    os.rename("face.jpg", "é顔.jpg")
    env = make_environment(PYTHONIOENCODING="cp1252")
    assert subprocess.check_output([*COMMAND, "."], env=env).endswith(b"./\xe9\\u9854.jpg\n")
    assert "./é顔.jpg".encode() in subprocess.check_output([*COMMAND, "--csv", "."], env=env)


@pytest.mark.parametrize("name", ["clip.mkv", "clip.mp4", "clip.mov", "clip.avi", "clip.ts"])
def test_the_error_for_a_video_names_the_video_command(run_cli, name):
    with av.open(name, "w") as container:
        stream = container.add_stream("mpeg4", 10, width=64, height=64)
        container.mux(stream.encode(av.VideoFrame.from_image(Image.open("blank.png"))))
        container.mux(stream.encode(None))
    status, _, stderr = run_cli(name)
    assert (status, stderr.count("\n")) == (1, 1) and "facedetect video" in stderr


@pytest.mark.parametrize(
    ("argument", "unused_modules"),
    [
        ("--help", "numpy numba PIL"),
        ("face.jpg", "cv2 av tqdm pillow_heif tifffile distributed"),
        ("face.jpg", "loky facedetect.datasets facedetect.tracking"),
    ],
)
def test_unused_modules_are_not_imported(argument, unused_modules):
    script = "import sys, facedetect.cli; assert not facedetect.cli.main(); print(*sys.modules)"
    output = run_python("-c", script, argument, check=True).stdout
    assert not set(output.splitlines()[-1].split()) & set(unused_modules.split())


@pytest.mark.parametrize("status", [130, 141])
def test_ctrl_c_and_a_closed_pipe_exit_silently(status):
    with start_command(*["face.jpg"] * 5000) as process:
        process.stdout.readline()
        if status == 130:
            process.send_signal(signal.SIGINT)
        else:
            process.stdout.close()
        assert process.stderr.read() == b""
        assert process.wait() == status


@pytest.mark.skipif(sys.platform != "linux", reason="workers are processes on Linux only")
@pytest.mark.parametrize("target", ["worker", "parent"])
def test_a_killed_process_leaves_no_hang_and_no_orphans(target):
    with start_command("-j2", *["face.jpg"] * 5000) as process:
        process.stdout.readline()
        workers = psutil.Process(process.pid).children()
        (workers[0] if target == "worker" else process).kill()
        stderr = process.communicate(timeout=60)[1]  # the workers hold the pipes open too
    if target == "worker":
        assert process.returncode == 1 and b"worker died" in stderr and stderr.count(b"\n") == 1


def test_a_terminal_shows_progress():
    primary_fd, secondary_fd = pty.openpty()
    termios.tcsetwinsize(secondary_fd, (24, 80))
    subprocess.run(
        [*COMMAND, "."],
        stdout=subprocess.DEVNULL,
        stderr=secondary_fd,
        env=make_environment(),
        check=True,
    )
    os.close(secondary_fd)
    with open(primary_fd, "rb", buffering=0) as terminal:
        assert b"images" in terminal.read(4096)


@pytest.mark.skipif(not shutil.which("fgallery"), reason="fgallery is not installed")
def test_fgallery_centers_its_thumbnail_on_the_face():
    os.mkdir("images")
    wide = Image.new("RGB", (1600, 512))
    wide.paste(Image.open("face.jpg"))
    wide.save("images/wide.jpg")
    path = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
    assert shutil.which("facedetect", path=path).startswith(sys.prefix)
    subprocess.run(
        ["fgallery", "-f", "images", "site"], env=make_environment(PATH=path), check=True
    )
    [entry] = json.loads(Path("site/data.json").read_text())["data"]
    x, y = entry["center"]  # in thousandths
    assert is_on_face(x * 1.6, y * 0.512)
