"""CascadeClassifier compared with OpenCV 4's, and XML cascades in the rest of the package."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from facedetect.detection.detector import Detector
from facedetect.detection.pipeline import Pipeline
from facedetect.errors import FacedetectError
from facedetect.imaging.pyramid import make_octaves
from facedetect.model.opencv_xml import wrap_opencv_cascade
from facedetect.opencv.classifier import CascadeClassifier
from tests.helpers.model_files import save_model
from tests.helpers.opencv_reference import (
    import_opencv4_oracle,
    make_random_cascade,
    make_random_xml,
    make_texture,
)
from tests.helpers.processes import run_python


@pytest.fixture(scope="module")
def compare_with_opencv():
    """A function that returns a method's result, after checking its values, order and types."""

    def compare_call(path, method, *arguments, **options):
        expected_result, _ = call_opencv(path, method, *arguments, **options)
        result = getattr(CascadeClassifier(path), method)(*arguments, **options)
        assert type(result) is type(expected_result)
        if method in ("detectMultiScale2", "detectMultiScale3"):
            pairs = zip(result, expected_result, strict=True)
        else:
            pairs = [(result, expected_result)]
        for actual, expected in pairs:
            assert type(actual) is type(expected)
            np.testing.assert_array_equal(actual, expected, f"{path} {options}", strict=True)
        return result

    with import_opencv4_oracle().start_oracle() as call_opencv:
        yield compare_call


@pytest.fixture(scope="module")
def alt2_path():
    return next(
        path for path in import_opencv4_oracle().list_stock_cascades() if path.stem.endswith("alt2")
    )


@pytest.fixture(scope="module")
def bgr(astronaut):
    """A 260x230 crop with one face, centered near (124, 118)."""
    return np.array(Image.open(astronaut))[:230, 100:360, ::-1]


@pytest.fixture(scope="module")
def random_xml_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("xml") / "random.xml"
    path.write_bytes(make_random_xml(stage_count=12))
    return path


def is_face_box(box):
    x, y, w, h = box
    return abs(x + w / 2 - 124) < 20 and abs(y + h / 2 - 118) < 25 and 60 < h < 150


def test_very_large_vote_matches_opencv(tmp_path, bgr, compare_with_opencv):
    cascade = make_random_cascade(np.random.default_rng(1), "haar", (20, 16), stage_count=3)
    votes = cascade.votes.copy()
    votes[0, 0] = -2_183_168
    save_model(wrap_opencv_cascade(replace(cascade, votes=votes)), tmp_path / "large.xml")
    assert len(compare_with_opencv(tmp_path / "large.xml", "detectMultiScale", bgr, minNeighbors=0))


def test_every_stock_cascade_matches_opencv(compare_with_opencv, bgr):
    paths = import_opencv4_oracle().list_stock_cascades()
    assert len(paths) == 17
    results = [
        compare_with_opencv(path, "detectMultiScale3", bgr, 1.1, 0, outputRejectLevels=True)
        for path in paths
    ]
    assert sum(len(boxes) > 0 for boxes, _, _ in results) >= 12


@pytest.mark.parametrize("kind", ["haar", "lbp"])
def test_written_cascades_match_opencv(kind, compare_with_opencv, tmp_path):
    box_count = 0
    for seed in range(25):
        rng = np.random.default_rng(seed)
        path = tmp_path / f"{seed}.xml"
        cascade = make_random_cascade(rng, kind, tuple(rng.integers(4, 30, 2).tolist()))
        save_model(wrap_opencv_cascade(cascade), path)
        image = make_texture(rng, *rng.integers(10, 100, 2))
        sizes = {name: rng.integers(60, size=2).tolist() for name in ("minSize", "maxSize")}
        options = {"scaleFactor": rng.uniform(1.05, 2.2), **(sizes if seed % 2 else {})}
        compare_with_opencv(
            path, "detectMultiScale3", image, minNeighbors=0, outputRejectLevels=True, **options
        )
        boxes, _ = compare_with_opencv(
            path, "detectMultiScale2", image, minNeighbors=seed % 4, **options
        )
        box_count += len(boxes)
    assert box_count > 100


def test_arguments_and_types_match_opencv(compare_with_opencv, alt2_path, bgr):
    gray = bgr[..., 1]
    boxes = compare_with_opencv(alt2_path, "detectMultiScale", gray, 1.1, 5, minSize=(30, 30))
    assert is_face_box(boxes[0])
    for image in gray[::2, ::-2], gray[..., None], np.dstack([bgr, gray]), gray[:9], gray[:0], None:
        compare_with_opencv(alt2_path, "detectMultiScale", image)
        compare_with_opencv(alt2_path, "detectMultiScale2", image, 1.3, 2, 4, (40, 40), (200, 200))
        compare_with_opencv(alt2_path, "detectMultiScale3", image, outputRejectLevels=True)
    one_size = {"minSize": (99, 99), "maxSize": (99, 99)}
    compare_with_opencv(alt2_path, "detectMultiScale", image=gray, minNeighbors=0, **one_size)
    compare_with_opencv(alt2_path, "detectMultiScale", gray, None, None, None, None, None)
    compare_with_opencv(alt2_path, "detectMultiScale", gray, 1000, -1, maxSize=(-1, 0))
    for method in "empty", "getOriginalWindowSize", "getFeatureType", "isOldFormatCascade":
        compare_with_opencv(alt2_path, method)


def test_load_and_empty(random_xml_path, tmp_path, bgr):
    classifier = CascadeClassifier()
    assert classifier.empty()
    with pytest.raises(FacedetectError, match="is empty"):
        classifier.detectMultiScale(bgr)
    assert classifier.load(str(random_xml_path))
    assert not classifier.empty()
    assert classifier.getOriginalWindowSize() == (20, 16)
    with pytest.warns(UserWarning, match="facedetect cascades"):
        assert not classifier.load(tmp_path / "missing.xml")
    assert classifier.empty()
    with pytest.raises(FacedetectError, match="facedetect cascades"):
        CascadeClassifier(tmp_path / "missing.xml")
    (tmp_path / "partial.xml").write_bytes(random_xml_path.read_bytes()[:500])
    with pytest.raises(FacedetectError, match="truncated"):
        classifier.load(tmp_path / "partial.xml")


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"image": np.zeros((30, 30))}, "must be uint8"),
        ({"image": np.zeros((30, 30, 2), np.uint8)}, "gray, BGR or BGRA"),
        ({"image": "image.jpg"}, "NumPy array"),
        ({"scaleFactor": 1}, "scaleFactor"),
        ({"scaleFactor": np.nan}, "scaleFactor"),
        ({"minNeighbors": 2.5}, "minNeighbors"),
        ({"minSize": 30}, "minSize"),
        ({"maxSize": (1, 2, 3)}, "maxSize"),
    ],
)
def test_error_names_the_invalid_argument(options, cause, random_xml_path, bgr):
    with pytest.raises(FacedetectError, match=cause):
        CascadeClassifier(random_xml_path).detectMultiScale(**{"image": bgr} | options)


def test_threads_and_pickling_preserve_results(random_xml_path):
    images = [make_texture(np.random.default_rng(seed), 250, 300 + 150 * seed) for seed in range(4)]
    single_threaded = CascadeClassifier(random_xml_path, threads=1)
    multithreaded = CascadeClassifier(random_xml_path, threads=3)
    expected = [single_threaded.detectMultiScale(image, 1.2, 0).tolist() for image in images]
    for classifier in multithreaded, pickle.loads(pickle.dumps(multithreaded)):
        with ThreadPoolExecutor(4) as pool:
            results = pool.map(classifier.detectMultiScale, images, [1.2] * 4, [0] * 4)
            assert [boxes.tolist() for boxes in results] == expected


@pytest.mark.parametrize("name", ["default", "fast"])
def test_shipped_models_support_the_same_calls(name, bgr):
    classifier = CascadeClassifier(name)
    boxes, counts = classifier.detectMultiScale2(bgr, 1.1, 3, minSize=(30, 30))
    assert boxes.dtype == counts.dtype == np.int32
    assert is_face_box(boxes[0])
    assert classifier.detectMultiScale(bgr, minNeighbors=counts.max(), minSize=(30, 30)) == ()
    assert 0.5 < classifier.detectMultiScale3(bgr, outputRejectLevels=True)[2][0] <= 1
    for limits in {"maxSize": (40, 40)}, {"minSize": (220, 220)}:
        assert not any(map(is_face_box, classifier.detectMultiScale(bgr, **limits)))
    assert classifier.detectMultiScale(bgr[:3, :3]) == classifier.detectMultiScale(bgr * 0) == ()


@pytest.mark.parametrize("side", [48, 300])
def test_shipped_model_matches_detector_on_a_tight_crop(tight_crop, side):
    crop = np.array(tight_crop.resize((side, side)))
    (face,) = Detector().detect(crop)
    classifier = CascadeClassifier("default")
    (box,), _, (score,) = classifier.detectMultiScale3(crop, outputRejectLevels=True)
    assert box == pytest.approx((face.x, face.y, face.w, face.h), abs=1)
    assert score == face.score


def test_shipped_model_accepts_gray_bgr_and_bgra(bgr):
    classifier = CascadeClassifier("default")
    gray = bgr[..., 1]
    scores = [
        classifier.detectMultiScale3(image, outputRejectLevels=True)[2][0]
        for image in (bgr, np.dstack([bgr, gray]), gray, gray[..., None])
    ]
    expected = [Detector().detect(image)[0].score for image in (bgr[..., ::-1], gray)]
    assert scores == pytest.approx(np.repeat(expected, 2), abs=1e-9)


def test_detector_accepts_xml(alt2_path, bgr):
    detector = pickle.loads(pickle.dumps(Detector(alt2_path)))
    (face,) = detector.detect(bgr[..., ::-1])
    assert is_face_box((face.x, face.y, face.w, face.h))
    assert face.score > 0.9

    pipeline = Pipeline(detector.model)
    octaves = make_octaves(bgr[..., 1])
    tiles = pipeline.scan.plan_tiles((60, 50, 130, 130), pipeline.plan_scales(260, 230, 30, 130))
    detections = pipeline.classify_windows(octaves, pipeline.scan_tiles(octaves, tiles))
    assert is_face_box(detections["box"][0])
    depths = [pipeline.scan.count_stages_passed(octaves, tile) for tile in tiles]
    assert [depth.shape for depth in depths] == tiles[["rows", "columns"]].tolist()
    assert max(depth.max() for depth in depths) == len(detector.model.scan.stage_sizes)


def test_command_accepts_xml_without_cv2(alt2_path, astronaut):
    script = "import sys; sys.modules['cv2'] = None; from facedetect.cli import main; main()"
    result = run_python("-c", script, "--json", "--model", alt2_path, astronaut, check=True)
    face = json.loads(result.stdout)["faces"][0]
    assert is_face_box((face["x"] - 100, face["y"], face["w"], face["h"]))
