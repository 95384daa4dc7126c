import os
import sys

import pytest

from facedetect.model import stock_cascades


@pytest.fixture
def user_directory(tmp_path, monkeypatch):
    """The user's cascade directory, with no cascade installed and pip limited to `tmp_path`."""
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", tmp_path.as_uri())
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setattr(stock_cascades, "SYSTEM_PREFIXES", [tmp_path / "usr"])
    monkeypatch.setitem(sys.modules, "cv2", None)
    monkeypatch.chdir(tmp_path)
    return tmp_path / "facedetect" / "cascades"
