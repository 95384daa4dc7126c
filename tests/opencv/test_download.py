"""`facedetect cascades`, with real pip and wheels that the tests build."""

import os
import zipfile
from pathlib import Path

import pytest

from facedetect import CascadeClassifier, FacedetectError
from facedetect.opencv import download
from tests.helpers.files import read_tree
from tests.helpers.opencv_reference import make_random_xml

NAME = "haarcascade_frontalface_default.xml"
XML = make_random_xml()
WHEEL_FILES = {f"data/{NAME}": XML, "LICENSE.txt": "terms"}


def make_wheel(files, platform="win_amd64"):
    """Write a wheel with `files` below cv2/ to the current directory, and return its name."""
    metadata_directory = "opencv_python_headless-4.99.dist-info"
    with zipfile.ZipFile(f"opencv_python_headless-4.99-cp37-abi3-{platform}.whl", "w") as wheel:
        metadata = "Metadata-Version: 2.1\nName: opencv-python-headless\nVersion: 4.99\n"
        wheel.writestr(f"{metadata_directory}/METADATA", metadata)
        wheel.writestr(f"{metadata_directory}/WHEEL", "Wheel-Version: 1.0\n")
        for name, data in files.items():
            wheel.writestr(f"cv2/{name}", data)
    return wheel.filename


@pytest.fixture
def edited_download(user_directory):
    """The user's directory after a download from another wheel, with the cascade edited."""
    user_directory.mkdir(parents=True)
    (user_directory / "SOURCE.txt").write_text(f"a.whl\n{NAME}\nLICENSE.txt\n")
    (user_directory / "LICENSE.txt").write_text("old terms")
    (user_directory / NAME).write_text("edited")
    return user_directory


def test_cascades_are_downloaded_once_and_then_load_by_name(user_directory, run_cli, tmp_path):
    with pytest.raises(FacedetectError, match="run `facedetect cascades`"):
        CascadeClassifier(NAME)
    wheel_name = make_wheel(WHEEL_FILES | {"data/__init__.py": "", "data/../../stray.xml": ""})
    assert run_cli("cascades", "--list").status == 1
    assert not user_directory.exists()
    assert run_cli("cascades")[:2] == (0, f"{user_directory / NAME}\n")
    os.remove(wheel_name)
    assert run_cli("cascades") == (0, f"{user_directory / NAME}\n", "")
    assert {path.name for path in tmp_path.rglob("*.*")} == {NAME, "LICENSE.txt", "SOURCE.txt"}
    assert CascadeClassifier(NAME).getOriginalWindowSize() == (20, 16)


@pytest.mark.parametrize(
    "platform", ["manylinux2014_x86_64", "manylinux_2_28_aarch64", "macosx_13_0_arm64"]
)
def test_wheel_of_any_major_platform_is_accepted(user_directory, run_cli, platform):
    make_wheel(WHEEL_FILES, platform)
    assert run_cli("cascades").status == 0
    assert (user_directory / NAME).read_bytes() == XML


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"")])
def test_missing_or_empty_file_is_restored_and_others_are_kept(edited_download, run_cli, damage):
    make_wheel(WHEEL_FILES)
    expected = read_tree(edited_download) | {"LICENSE.txt": b"terms"}
    damage(edited_download / "LICENSE.txt")
    status, _, stderr = run_cli("cascades")
    assert status == 0
    assert f"{NAME}: kept" in stderr
    assert read_tree(edited_download) == expected
    with pytest.raises(FacedetectError, match="not a usable model"):
        CascadeClassifier().load(NAME)


def test_overwrite_replaces_downloaded_files_only(edited_download, run_cli):
    wheel_name = make_wheel(WHEEL_FILES)
    (edited_download / "custom.xml").write_text("custom")
    assert run_cli("cascades", "--overwrite").status == 0
    assert read_tree(edited_download) == {
        NAME: XML,
        "LICENSE.txt": b"terms",
        "SOURCE.txt": f"{wheel_name}\n{NAME}\nLICENSE.txt\n".encode(),
        "custom.xml": b"custom",
    }


def test_failed_overwrite_replaces_nothing(edited_download, run_cli):
    make_wheel(WHEEL_FILES | {"data/unwritable.xml": XML})
    (edited_download / "unwritable.xml").mkdir()
    expected = read_tree(edited_download)
    status, _, stderr = run_cli("cascades", "--overwrite")
    assert status == 1
    assert "is a directory" in stderr
    assert read_tree(edited_download) == expected


@pytest.mark.parametrize(
    "existing_file, cause",
    [("facedetect", "cannot write"), ("facedetect/cascades/SOURCE.txt", "already exists")],
)
def test_conflict_is_refused_before_downloading(user_directory, run_cli, existing_file, cause):
    Path(existing_file).parent.mkdir(parents=True, exist_ok=True)
    Path(existing_file).write_text("notes")
    status, _, stderr = run_cli("cascades")  # there is no wheel, so pip would fail differently
    assert status == 1
    assert cause in stderr
    assert Path(existing_file).read_text() == "notes"


@pytest.mark.parametrize("cause", ["could not download", "contains no cascades", "no pip"])
def test_failed_download_reports_the_cause(user_directory, monkeypatch, run_cli, cause):
    if cause == "contains no cascades":
        make_wheel({"LICENSE.txt": "terms"})
    elif cause == "no pip":
        monkeypatch.setattr(download, "find_spec", lambda name: None)
        monkeypatch.setenv("PATH", "")
    status, _, stderr = run_cli("cascades")
    _, error_message = stderr.splitlines()
    assert status == 1
    assert cause in error_message
    assert "opencv-data" in error_message
    assert not user_directory.exists()
