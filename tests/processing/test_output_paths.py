import ntpath
from types import SimpleNamespace

import pytest

from facedetect.errors import FacedetectError
from facedetect.processing import output_paths


def test_inputs_on_several_windows_drives_get_a_subdirectory_each(monkeypatch):
    monkeypatch.setattr(output_paths, "os", SimpleNamespace(path=ntpath))
    monkeypatch.setattr(output_paths, "_make_absolute", ntpath.normpath)
    inputs = [r"C:\photos\a.jpg", r"D:\photos\a.jpg", r"\\server\share\a.jpg"]
    paths = output_paths.OutputPaths(inputs, "out", None)
    assert [paths.get_image_path(source) for source in inputs] == [
        r"out\C\photos\a.jpg",
        r"out\D\photos\a.jpg",
        r"out\server\share\a.jpg",
    ]
    with pytest.raises(FacedetectError, match="different drives .*C:, D:"):
        output_paths.find_common_directory(inputs)
