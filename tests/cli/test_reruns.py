"""The main command when its outputs exist already."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.helpers.files import read_tree
from tests.helpers.processes import make_environment


@pytest.fixture(autouse=True)
def portrait(astronaut, tmp_path, monkeypatch):
    """An image with one face, saved as a.png and b.png in card1/, and mirrored in card2/."""
    monkeypatch.chdir(tmp_path)
    image = Image.open(astronaut).crop((120, 20, 330, 220))
    for directory, content in ("card2", np.fliplr(image)), ("card1", np.asarray(image)):
        os.mkdir(directory)
        for name in "a.png", "b.png":
            Image.fromarray(content).save(f"{directory}/{name}")
    return image


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("card1 --blur -o out", "card2 --blur -o out"),
        ("card1 --crop out", "card2 --crop out"),
        ("card1 --crop out", "card2 --crop out --max-size 30"),
        ("card1 --blur -o out", "card1 -o out"),
        ("card1/a.png --blur -o out/a.png", "card1/a.png -o out/a.png"),
        ("card1/a.png -o out/a.png", "--blur -o out/a.png card2/b.png"),
    ],
)
def test_different_outputs_need_overwrite(run_cli, first, second):
    assert run_cli(*first.split()).status == 0
    first_outputs = read_tree("out")
    status, stdout, stderr = run_cli(*second.split())
    assert (status, stdout, stderr.count("\n")) == (1, "", 1) and "--overwrite" in stderr
    assert read_tree("out") == first_outputs

    assert run_cli(*second.split(), "--overwrite").status == 0
    assert run_cli(*second.replace("out", "expected").split()).status == 0
    assert read_tree("out") == read_tree("expected") != first_outputs


@pytest.mark.parametrize("options", ["--blur -o out", "-o out --crop faces", "--labels labels"])
def test_an_identical_rerun_succeeds(run_cli, options):
    first = run_cli("card1", *options.split())
    files = read_tree(".")
    assert first.status == 0 and run_cli("card1", *options.split()) == first
    assert read_tree(".") == files


def test_a_rerun_adds_the_outputs_of_new_inputs(run_cli):
    assert run_cli("card1", "--blur", "-o", "out").status == 0
    shutil.copy("card1/a.png", "card1/0.png")
    assert run_cli("card1", "--blur", "-o", "out").status == 0
    assert list(read_tree("out")) == ["0.png", "a.png", "b.png"]


@pytest.mark.parametrize("options", ["--blur -o out", "--crop out"])
def test_a_conflict_at_the_end_of_a_batch_is_found_first(run_cli, options):
    assert run_cli("card1", *options.split()).status == 0
    outputs = read_tree("out")
    for number in range(20):
        shutil.copy("card2/a.png", f"card2/{number}.png")
    status, stdout, stderr = run_cli("card2", *options.split())
    assert (status, stdout) == (1, "") and "out/a.png" in stderr and read_tree("out") == outputs


def test_an_input_that_changed_after_its_output_is_checked_first(run_cli):
    assert run_cli("card1", "-o", "out").status == 0
    os.utime("out/b.png", (10**9, 10**9))
    assert run_cli("card1", "-o", "out").status == 0
    shutil.copy("card2/b.png", "card1/b.png")
    status, stdout, stderr = run_cli("card1", "-o", "out")
    assert (status, stdout) == (1, "") and "out/b.png" in stderr


@pytest.mark.parametrize("options", ["--solid -o out", "--crop out --margin 1"])
@pytest.mark.parametrize("cause", ["damaged input", "missing input", "full disk"])
def test_a_failed_rerun_writes_only_new_files(run_cli, monkeypatch, options, cause):
    assert run_cli("card1", "-o", "out", "--crop", "out").status == 0
    Path("out/a.png-face2.png").write_text("stale")
    outputs = read_tree("out")
    shutil.copy("card1/a.png", "card1/c.png")
    if cause == "damaged input":
        Path("card1/b.png").write_text("damaged")
    elif cause == "missing input":
        os.remove("card1/b.png")
    else:
        errors = iter([None, OSError(errno.ENOSPC, "No space left on device"), None])
        original_write = Path.write_bytes

        def write_or_fail(path, data):
            if error := next(errors):
                raise error
            original_write(path, data)

        monkeypatch.setattr(Path, "write_bytes", write_or_fail)

    inputs = [f"card1/{name}.png" for name in "abc"]
    status, _, stderr = run_cli(*inputs, *options.split(), "--overwrite")
    assert status == 1
    assert stderr.endswith("1 input failed, so no existing file was replaced or deleted\n")
    [(new_name, _)] = read_tree("out").items() - outputs.items()
    assert new_name.startswith("c.png") and outputs.items() <= read_tree("out").items()
    if "--solid" in options:
        assert "may show faces: out/a.png\n" in stderr and "out/c.png" not in stderr


def test_a_wrong_faces_file_leaves_the_earlier_output(run_cli):
    assert run_cli("card1/a.png", "--blur", "-o", "out.png").status == 0
    output = Path("out.png").read_bytes()
    Path("faces.json").write_text(run_cli("card2/a.png", "--json").stdout)
    options = "--blur", "-o", "out.png", "--faces", "faces.json", "--overwrite"
    assert run_cli("card1/a.png", *options).status == 1
    assert Path("out.png").read_bytes() == output


def test_stale_crops_are_refused_or_deleted(run_cli, portrait):
    Image.fromarray(np.tile(portrait, (1, 4, 1))).save("row.png")
    assert run_cli("row.png", "card1/a.png", "--crop", "faces").status == 0
    Path("faces/row.png-face9.png").write_text("stale")
    crops = read_tree("faces")
    status, _, stderr = run_cli("row.png", "--crop", "faces")
    assert status == 1 and "face9.png: is left from an earlier run" in stderr
    assert len(crops) == 6 and read_tree("faces") == crops
    assert run_cli("row.png", "--crop", "faces", "--biggest", "--overwrite").status == 0
    assert list(read_tree("faces")) == ["card1/a.png-face1.png", "row.png-face1.png"]


def test_hiding_names_the_images_that_it_did_not_write(run_cli):
    assert run_cli("card1", "-o", "out").status == 0
    os.remove("card1/b.png")
    os.mkdir("out/old")
    shutil.copy("card1/a.png", "out/old/c")
    Path("out/scan.pdf").write_bytes(b"%PDF-1.7")
    Path("out/notes.txt").write_text("no image")
    for options in ["--overwrite"], []:
        status, _, stderr = run_cli("card1", "--blur", "-o", "out", *options)
        names = [line.split()[-1] for line in stderr.splitlines() if "not written" in line]
        assert (status, names) == (0, ["out/b.png", "out/old/c", "out/scan.pdf"])


@pytest.mark.parametrize("expected_status", [130, 141])
def test_ctrl_c_and_a_closed_pipe_change_nothing(expected_status):
    os.mkdir("out")
    for number in range(2000):
        os.link("card1/a.png", f"card1/{number}.png")
        Path(f"out/{number}.png").write_text("earlier")
    outputs = read_tree("out")
    command = [sys.executable, "-m", "facedetect", "card1", "-o", "out", "--overwrite"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=make_environment(), **pipes) as process:
        process.stdout.readline()
        if expected_status == 130:
            process.send_signal(signal.SIGINT)
        else:
            process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", expected_status)
    assert read_tree("out") == outputs and len(os.listdir("out")) == len(outputs)
