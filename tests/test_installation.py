"""The package's imports, and its behavior when an optional dependency or directory is missing."""

import facedetect
from tests.helpers.processes import run_python


def run_script(code, *arguments):
    result = run_python("-c", code, *arguments)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def test_every_public_name_is_documented():
    assert all(getattr(facedetect, name).__doc__ for name in facedetect.__all__)


def test_public_names_are_listed_without_importing_numpy():
    code = "import sys, facedetect; print('detect' in dir(facedetect), 'numpy' in sys.modules)"
    assert run_script(code) == "True False\n"


def test_stills_need_neither_opencv_nor_a_cache_directory(astronaut):
    code = """
import sys
from numba.core import caching
sys.modules["cv2"] = None
caching.CacheImpl._locator_classes = []  # numba's state when no directory is writable
from facedetect.cli import main
sys.exit(main([sys.argv[1]]))
"""
    (face,) = facedetect.detect(astronaut)
    assert run_script(code, astronaut) == f"{face.x} {face.y} {face.w} {face.h}\n"


def test_a_warm_start_compiles_nothing(astronaut):
    code = """
import sys, facedetect
from numba.core import event
with event.install_recorder("numba:compile") as compilations:
    facedetect.detect(sys.argv[1])
print(len(compilations.buffer))
"""
    run_script(code, astronaut)
    assert run_script(code, astronaut) == "0\n"
