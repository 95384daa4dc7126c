import os
from pathlib import Path

import pytest

from facedetect.cli import parser
from facedetect.cli.parser import CommandParser


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "command",
    [
        "a.jpg --model fast --model default",
        "--model=fast --mod default -- a.jpg",
        "a.jpg -o a.png --output b.png",
        "a.jpg --faces a.json --faces b.json",
        "a.jpg --crop a --crop b",
        "video a.mp4 --model fast --model default",
        "evaluate data --model fast --model default",
        "train data -o a.npz -o b.npz",
    ],
)
def test_a_repeated_path_or_name_is_refused(run_cli, command):
    status, stdout, stderr = run_cli(*command.split())
    assert (status, stdout, stderr.count("\n")) == (1, "", 1)
    assert "only once" in stderr and not os.listdir()


def test_a_later_number_overrides_and_an_equal_name_is_accepted(run_cli, astronaut):
    expected = run_cli(astronaut, "--model", "fast", "--min-size", 50)
    repeated = "--model", "fast", "--min-size", 400, "--model", "fast", "--min-size", 50
    assert expected.stdout and run_cli(astronaut, *repeated) == expected


@pytest.mark.parametrize(
    ("shell_expands", "expected"),
    [
        (True, ["[1]/*.jpg", "*.png", "[ab].jpg"]),
        (False, ["[1]/a.jpg", "[1]/b.jpg", "*.png", "[ab].jpg"]),
    ],
)
def test_wildcards_are_expanded_only_if_the_shell_does_not(monkeypatch, shell_expands, expected):
    monkeypatch.setattr(parser, "_SHELL_EXPANDS_WILDCARDS", shell_expands)
    os.mkdir("[1]")
    for name in "[1]/b.jpg", "[1]/a.jpg", "a.jpg":
        Path(name).touch()
    command_parser = CommandParser()
    command_parser.add_argument("inputs", nargs="+")
    args = command_parser.parse_intermixed_args(["[1]/*.jpg", "*.png", "[ab].jpg"])
    assert args.inputs == expected


@pytest.mark.parametrize(
    "command",
    ["{url}", "a.jpg --min-size {url}", "a.jpg --min-size={url}", "explain fast {url} {url}2"],
)
def test_an_error_omits_the_password_in_a_url(run_cli, command):
    url = "rtsp://user:SECRET\\@camera.invalid/live?pwd=SECRET"
    status, _, stderr = run_cli(*command.format(url=url).split())
    assert status == 1 and "rtsp://" in stderr and "SECRET" not in stderr
