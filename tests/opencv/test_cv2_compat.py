"""Programs written for OpenCV 4, each in a subprocess, because the import patches `cv2`."""

import subprocess

from tests.helpers.opencv_reference import import_opencv4_oracle, make_random_xml
from tests.helpers.processes import run_python

TUTORIAL = """
import sys, cv2
faces, eyes, smiles = (
    cv2.CascadeClassifier(cv2.data.haarcascades + f"haarcascade_{name}.xml")
    for name in ("frontalface_default", "eye", "smile")
)
gray = cv2.cvtColor(cv2.imread(sys.argv[1]), cv2.COLOR_BGR2GRAY)[:256, 100:356]
for x, y, w, h in faces.detectMultiScale(gray, 1.3, 5, flags=cv2.CASCADE_SCALE_IMAGE):
    face = gray[y : y + h, x : x + w]
    print("face", x, y, w, h, sorted(eyes.detectMultiScale(face).tolist()))
    boxes, _ = cv2.groupRectangles(smiles.detectMultiScale(face, 1.2, 0), 10)
    print(sorted(boxes.tolist()))
print({name: getattr(cv2, name) for name in dir(cv2) if name.startswith("CASCADE_")})
print(cv2.CascadeClassifier("absent.xml").empty())
"""
PATH_SPELLINGS = """
import os, pathlib, importlib.resources, cv2
from cv2.data import haarcascades as original_directory
import facedetect.cv2_compat
name = "haarcascade_test.xml"
for path in (
    os.path.join(os.path.dirname(cv2.__file__), "data", name),
    pathlib.Path(cv2.__file__).resolve().parent / "data" / name,
    f"{cv2.__path__[0]}/data/{name}",
    os.path.join(os.path.dirname(cv2.data.__file__), name),
    importlib.resources.files("cv2.data") / name,
    original_directory + name,
    f"/usr/share/opencv4/haarcascades/{name}",
    cv2.samples.findFile(f"haarcascades/{name}"),
    cv2.samples.findFileOrKeep(f"haarcascades/{name}", True),
):
    assert cv2.CascadeClassifier(path).getOriginalWindowSize() == (20, 16), path
    assert cv2.CascadeClassifier().load(path), path
assert cv2.CascadeClassifier(f"models/{name}").empty()
assert cv2.samples.findFile(os.__file__) == os.__file__
assert cv2.samples.findFile("haarcascades/absent.xml", required=False, silentMode=True) == ""
"""


def test_tutorial_output_matches_opencv_4(user_directory, astronaut):
    user_directory.parent.mkdir()
    user_directory.symlink_to(import_opencv4_oracle().list_stock_cascades()[0].parent)
    command = [import_opencv4_oracle().OPENCV4_PYTHON, "-c", TUTORIAL, astronaut]
    expected = subprocess.run(command, capture_output=True, text=True).stdout
    result = run_python("-c", f"import facedetect.cv2_compat{TUTORIAL}", astronaut)
    assert result.returncode == 0, result.stderr
    assert result.stdout == expected
    assert result.stdout.startswith("face")


def test_common_spellings_of_a_stock_path_load(user_directory):
    user_directory.mkdir(parents=True)
    (user_directory / "haarcascade_test.xml").write_bytes(make_random_xml())
    result = run_python("-c", PATH_SPELLINGS)
    assert result.returncode == 0, result.stderr
    # The only warning is for models/, and it names the caller's line.
    assert result.stderr.count("UserWarning") == 1
    assert result.stderr.startswith("<string>:")


def test_only_cv2_compat_patches_cv2(user_directory):
    code = """
import cv2, facedetect
before = dict(vars(cv2)), cv2.data.haarcascades
facedetect.CascadeClassifier()
assert before == (vars(cv2), cv2.data.haarcascades)
import facedetect.cv2_compat
cv2.CascadeClassifier(cv2.data.haarcascades + "haarcascade_absent.xml").detectMultiScale(None)
"""
    assert "run `facedetect cascades`" in run_python("-c", code).stderr.splitlines()[-1]
