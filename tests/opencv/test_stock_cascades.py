"""The search for stock cascades."""

import pwd
import sys
from pathlib import Path

import pytest

from facedetect.model.serialization import resolve_model_path
from facedetect.model.stock_cascades import (
    find_relocated_cascade,
    find_stock_cascades,
    get_user_cascade_directory,
)

NAME = "haarcascade_frontalface_default.xml"


def create_cascade(directory):
    path = Path(directory, NAME).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    return path


def test_search_order(user_directory, tmp_path, monkeypatch):
    (tmp_path / "site" / "cv2").mkdir(parents=True)
    (tmp_path / "site" / "cv2" / "__init__.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.delitem(sys.modules, "cv2")
    for directory in "usr/share/opencv4/haarcascades", "site/cv2/data", user_directory, ".":
        path = create_cascade(directory)
        assert resolve_model_path(NAME).samefile(path)
    assert not resolve_model_path(f"elsewhere/{NAME}").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="the default depends on the platform")
def test_default_user_directory(user_directory, tmp_path, monkeypatch):
    monkeypatch.delenv("XDG_DATA_HOME")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert get_user_cascade_directory() == tmp_path / ".local/share/facedetect/cascades"


@pytest.mark.parametrize(
    "variable, value",
    [("XDG_DATA_HOME", "~/data"), ("XDG_DATA_HOME", "data"), ("LOCALAPPDATA", "data")],
)
def test_earlier_download_is_found(user_directory, tmp_path, monkeypatch, variable, value):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv(variable, value)
    path = create_cascade("data/facedetect/cascades")
    assert resolve_model_path(NAME).samefile(path)


def test_user_without_home_directory(user_directory, monkeypatch, run_cli):
    monkeypatch.delenv("XDG_DATA_HOME")
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)  # raises KeyError
    path = create_cascade("usr/share/opencv4/haarcascades")
    assert find_stock_cascades() == {NAME: path}
    status, _, stderr = run_cli("cascades")
    assert status == 1
    assert "set HOME or XDG_DATA_HOME" in stderr


@pytest.mark.parametrize(
    "path",
    [
        f"venv/lib/python3.8/site-packages/cv2/data/{NAME}",
        f"site-packages/cv2/data//{NAME}",
        f"site-packages/cv2/../cv2/data/./{NAME}",
        rf"C:\Python39\Lib\site-packages\cv2\data\{NAME}",
        rf"C:\Anaconda3\Library\etc\haarcascades\{NAME}",
        f"usr/share/OpenCV/haarcascades/{NAME}",
        f"opencv/data/haarcascades/{NAME}",
        "cv2/data/haarcascade_Frontalface_default.xml",
    ],
)
def test_path_in_an_opencv_directory_is_relocated(user_directory, path):
    assert find_relocated_cascade(path) is None
    stock_path = create_cascade(user_directory)
    assert find_relocated_cascade(path) == stock_path


def test_other_paths_are_not_relocated(user_directory):
    create_cascade(user_directory)
    existing_path = create_cascade("haarcascades")
    for path in existing_path, f"models/{NAME}", f"data/{NAME}", "cv2/data/custom.xml", "":
        assert find_relocated_cascade(path) is None
