"""Color and landmarks from a few examples of a drawn face, whose distractor has another color."""

import numpy as np
import pytest

from facedetect import Detector, train
from facedetect.training.data.loading import load_training_set
from facedetect.training.presets import choose_config
from facedetect.training.presets.options import TrainingOptions
from tests.training.synthetic import (
    discard_line,
    draw_face_pair,
    make_color_texture,
    write_face_set,
)


def test_a_small_set_learns_color_and_landmarks(tmp_path):
    model = train(write_face_set(tmp_path, 50), trees=200, progress=discard_line)
    detector = Detector(model)
    rng = np.random.default_rng(99)
    errors = []
    for _ in range(20):
        image, box, landmarks = draw_face_pair(rng)
        for face in detector.detect(image):
            errors.append(np.linalg.norm(face.landmarks - landmarks, axis=1).mean() / box[3])
    assert model.uses_color and 18 <= len(errors) <= 21 and np.median(errors) < 0.03


@pytest.mark.parametrize(("negative_mode", "expects_color"), [("RGB", True), ("L", False)])
def test_color_is_tried_only_if_the_negatives_have_it(
    tmp_path_factory, negative_mode, expects_color
):
    rng = np.random.default_rng(0)
    positives, negatives = map(tmp_path_factory.mktemp, ["positives", "negatives"])
    for index in range(20):
        image, box, _ = draw_face_pair(rng)
        image.crop((*box[:2], *box[:2] + box[2:])).save(positives / f"{index}.png")
        background = make_color_texture(rng).convert(negative_mode).convert("RGB")
        background.save(negatives / f"{index}.png")
    dataset = load_training_set(positives, negatives, threads=1, warn=pytest.fail)
    config = choose_config(dataset, TrainingOptions())
    layouts = config.later_plans[1].candidate_layouts
    assert any(patch.plane for layout in layouts for patch in layout) == expects_color
    assert config.augmentation.mirror
