"""The shipped models, through the public interface."""

import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, ImageOps

import facedetect
from facedetect import Detector, FacedetectError
from facedetect.model.serialization import SHIPPED_MODELS, resolve_model_path


@pytest.fixture(scope="module", params=SHIPPED_MODELS)
def detector(request):
    return Detector(request.param)


@pytest.fixture(scope="module")
def portrait(astronaut):
    return Image.open(astronaut).convert("L")


def get_centers(faces):
    return [(face.x + face.w / 2, face.y + face.h / 2) for face in faces]


def test_portrait_has_one_face(detector, astronaut):
    (face,) = detector.detect(astronaut)
    assert get_centers([face])[0] == pytest.approx((224, 118), abs=12)
    assert 90 < face.h < 135 and 0.95 < face.score < 1


def test_every_input_type_gives_the_same_faces(portrait, tmp_path):
    portrait.save(path := tmp_path / "portrait.png")
    sources = path, str(path), path.read_bytes(), portrait, np.asarray(portrait)
    first, *others = map(facedetect.detect, sources)
    assert first and others == [first] * 4


@pytest.mark.parametrize("side", [30, 48, 300, 3000])
def test_face_that_fills_the_image_is_found(detector, portrait, side):
    (face,) = detector.detect(portrait.resize((side, side), box=(170, 64, 280, 174)))
    assert face.h > 0.7 * side and face.x >= 0 <= face.y
    assert face.x + face.w <= side >= face.y + face.h


def test_simple_shape_is_not_a_face(detector, shared_data):
    assert detector.detect(shared_data / "formats" / "heif" / "arrow.heic") == []


def test_tight_crop_is_found(tight_crop):
    assert len(facedetect.detect(tight_crop)) == 1


def test_landmarks_and_pose_are_mirrored_with_the_image(detector, astronaut):
    image = Image.open(astronaut).rotate(20, Image.Resampling.BILINEAR, center=(224, 118))
    face, mirrored_face = (detector.detect(source)[0] for source in (image, ImageOps.mirror(image)))
    assert (face.angle, mirrored_face.angle) == pytest.approx((17, -17), abs=4) and abs(
        face.yaw
    ) < 15
    expected = np.array(mirrored_face.landmarks)[[1, 0, 2, 4, 3]] * (-1, 1) + (512, 0)
    np.testing.assert_allclose(face.landmarks, expected, atol=6)


def test_landmarks_are_full_size_when_the_image_is_decoded_smaller(astronaut, tmp_path):
    ImageOps.scale(Image.open(astronaut), 4).save(tmp_path / "large.jpg")
    face = Detector(min_size=200).detect(tmp_path / "large.jpg")[0]
    expected = facedetect.detect(astronaut)[0].landmarks
    np.testing.assert_allclose(np.divide(face.landmarks, 4), expected, atol=4)


def test_face_in_a_dark_image_is_found(detector, portrait):
    assert len(detector.detect(portrait.point(lambda level: round(level * 0.15)))) == 1


@pytest.mark.parametrize("angle", [-25, 25])
def test_rolled_face_is_found(portrait, angle):
    faces = facedetect.detect(portrait.rotate(angle, Image.Resampling.BILINEAR, center=(224, 118)))
    assert get_centers(faces)[0] == pytest.approx((224, 118), abs=15)


def test_sizes_limit_the_search(portrait):
    small = portrait.resize((80, 80))  # the face is 17 pixels high
    assert len(Detector(min_size=12).detect(small)) == 1
    assert Detector(min_size=40).detect(small) == Detector(max_size=50).detect(portrait) == []
    assert len(Detector(min_size=100, max_size=130).detect(portrait)) == 1


@pytest.mark.parametrize("shape", [(1, 1), (1, 900), (900, 2), (23, 23), (480, 640)])
@pytest.mark.parametrize("level", [0, 255])
def test_blank_image_has_no_face(detector, shape, level):
    assert detector.detect(np.full(shape, level, np.uint8)) == []


def test_result_does_not_depend_on_the_thread_count(portrait):
    crowd = np.tile(np.asarray(portrait.resize((60, 70), box=(135, 15, 315, 225))), (15, 20))
    one, two, five = (Detector(threads=threads).detect(crowd) for threads in (1, 2, 5))
    assert len(one) == 300 and one == two == five
    assert [face.score for face in one] == sorted((face.score for face in one), reverse=True)


def test_detector_is_thread_safe(detector, portrait):
    images = [ImageOps.scale(portrait, 0.4 + step / 20) for step in range(16)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(detector.detect, images)) == list(map(detector.detect, images))


def test_pickling_keeps_the_settings(portrait):
    detector = Detector("fast", min_size=30, min_score=0)
    assert pickle.loads(pickle.dumps(detector)).detect(portrait) == detector.detect(portrait)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork")
def test_detector_that_has_used_threads_survives_a_fork(portrait):
    detector = Detector(threads=2)
    large = ImageOps.scale(portrait, 3)
    expected = detector.detect(large)
    context = multiprocessing.get_context("fork")
    queue = context.Queue()
    child = context.Process(target=lambda: queue.put(detector.detect(large)))
    child.start()
    assert queue.get(timeout=60) == expected
    child.join()


@pytest.mark.parametrize(
    "options",
    [{"min_size": 2}, {"min_size": 50, "max_size": 40}, {"min_score": 7}, {"threads": 0}],
)
def test_invalid_option_is_named(options):
    with pytest.raises(FacedetectError, match=next(iter(options))):
        Detector(**options)


def test_infinite_min_size_finds_nothing(portrait):
    assert Detector(min_size=float("inf")).detect(portrait) == []


def test_shipped_models_are_small_and_as_documented():
    assert all(resolve_model_path(name).stat().st_size < 4_000_000 for name in SHIPPED_MODELS)
    assert all(Detector(name).model.uses_color for name in SHIPPED_MODELS)
    scan, *forests = Detector("fast").model.cascades
    assert (scan.tree_sizes == 1).all() and all(
        forest.feature_indices.shape[1] == 1 for forest in forests
    )
