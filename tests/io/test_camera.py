import os
import sys
from unittest.mock import patch

from facedetect.io.camera import load_opencv


def test_hardware_transforms_are_disabled_before_opencv_is_imported(tmp_path, monkeypatch):
    variable = "OPENCV_VIDEOIO_MSMF_ENABLE_HW_TRANSFORMS"
    (tmp_path / "cv2.py").write_text(f"import os; transforms = os.environ.get({variable!r})")
    monkeypatch.syspath_prepend(tmp_path)
    with patch.dict(sys.modules), patch.dict(os.environ):
        sys.modules.pop("cv2", None)
        os.environ.pop(variable, None)
        assert load_opencv("a camera").transforms == "0"
