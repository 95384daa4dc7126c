import numpy as np
import pytest
from PIL import Image

from facedetect.imaging.pyramid import make_octaves
from facedetect.tracking.cut_detection import CutDetector
from tests.helpers.shots import blend_frames, get_ids, make_background, make_shot, replace_person


def find_transitions(frames):
    """Return the length of each transition, by the index of the frame that ends it."""
    cut_detector = CutDetector()
    lengths = (cut_detector.add_frame(make_octaves(frame[..., 1])) for frame in frames)
    return {index: length for index, length in enumerate(lengths) if length}


@pytest.mark.parametrize("gain", [1, 0.3])
def test_cut_is_found_in_its_frame(gain):
    frames = [(gain * make_shot(seed)).astype(np.uint8) for seed in (1, 1, 1, 2, 2, 3)]
    assert find_transitions(frames) == {3: 1, 5: 1}


@pytest.mark.parametrize("length", [5, 20, 50])
def test_dissolve_is_found_before_it_ends(length):
    first, second = make_background(1), make_background(2)
    frames = [first] * 80 + blend_frames(first, second, length) + [second] * 80
    ((index, detected_length),) = find_transitions(frames).items()
    assert 80 <= index <= 80 + length and index - detected_length < 80 + length / 4


def test_exposure_pan_and_zoom_are_not_cuts():
    shot = make_shot(1)
    assert not find_transitions([shot, np.clip(1.6 * shot + 20, 0, 255).astype(np.uint8), shot])
    assert not find_transitions(np.roll(shot, 20 * index, axis=1) for index in range(40))
    crop_boxes = [(index, 0.75 * index, 320 - index, 240 - 0.75 * index) for index in range(70)]
    image = Image.fromarray(shot)
    assert not find_transitions(np.array(image.resize(image.size, box=box)) for box in crop_boxes)


@pytest.mark.parametrize("shape", [(1, 1), (1, 500), (500, 2)])
def test_tiny_frames_are_accepted(shape):
    assert not find_transitions([np.zeros((*shape, 3), np.uint8)] * 6)


@pytest.mark.parametrize("spread", [1, 4])
def test_id_ends_at_a_cut(track_faces, spread):
    results = track_faces([make_shot(1)] * 5 + [make_shot(2)] * 5, spread=spread)
    assert get_ids(results) == [[1]] * 5 + [[2]] * 5
    assert results[5][0].previous_id == 1


def test_no_box_is_predicted_after_a_cut(track_faces):
    results = track_faces([make_shot(1)] * 5 + [make_background(2)] * 3 + [make_shot(2)])
    assert get_ids(results) == [[1]] * 5 + [[]] * 3 + [[2]]


def test_id_ends_when_only_the_face_changes(track_faces):
    frames = [make_shot(1)] * 5 + [replace_person(make_shot(1))] * 5
    assert not find_transitions(frames)
    assert get_ids(track_faces(frames)) == [[1]] * 5 + [[2]] * 5


def test_id_ends_at_a_fade_through_black(track_faces):
    first, second = make_shot(1), make_shot(2)
    frames = [first, *blend_frames(first, 0, 10), *blend_frames(0, second, 10), second]
    ids = get_ids(track_faces(frames))
    assert ids[0] == [1] and ids[-1] and not any(1 in frame_ids for frame_ids in ids[11:])
