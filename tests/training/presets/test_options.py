"""The user's options, in every preset."""

import numpy as np
import pytest
from PIL import ImageOps

from facedetect import FacedetectError, train
from facedetect.training.data.loading import load_training_set
from facedetect.training.presets import classic, large_set, small_set
from facedetect.training.presets.options import TrainingOptions
from tests.training.synthetic import collect_startup_output, draw_card, interrupt_at_stage


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stages": 3}, "add --classic"),
        ({"classic": True, "trees": 50}, "trees=50 does not apply"),
        ({"classic": True, "hit_rate": 99.5}, "hit_rate must be .* got 99.5"),
        ({"classic": True, "false_alarm_rate": np.nan}, "false_alarm_rate must be"),
        ({"depth": 40}, "depth must be"),
        ({"threads": 0}, "threads must be"),
    ],
)
def test_invalid_options_are_refused_before_anything_is_read(options, message, tmp_path):
    with pytest.raises(FacedetectError, match=message):
        train(tmp_path / "absent", tmp_path / "also absent", tmp_path / "my.xml", **options)


@pytest.mark.parametrize(("window", "message"), [((13, 20), "must be even"), ((12, 60), "shape")])
def test_an_unusable_window_is_refused(card_directories, window, message):
    with pytest.raises(FacedetectError, match=message):
        train(*card_directories, window=window, progress=interrupt_at_stage(1))


@pytest.mark.parametrize("preset", [small_set, large_set, classic])
@pytest.mark.parametrize("faces_both_ways", [False, True])
def test_examples_are_mirrored_by_default_unless_they_face_one_way(
    preset, faces_both_ways, card_directories, tmp_path
):
    rng = np.random.default_rng(0)
    for index in range(30):
        card = draw_card(rng, 32)
        if faces_both_ways and index % 2:
            card = ImageOps.mirror(card)
        card.save(tmp_path / f"{index}.png")
    dataset = load_training_set(tmp_path, card_directories[1], threads=1, warn=pytest.fail)
    for mirror, expected in (None, faces_both_ways), (True, True), (False, False):
        config = preset.make_config(dataset, TrainingOptions(mirror=mirror))
        overrides = [getattr(plan, "augmentation", None) for plan in config.plans]
        assert {each.mirror for each in [config.augmentation, *overrides] if each} == {expected}


def test_classic_training_reports_that_it_does_not_mirror(card_directories):
    assert "not mirrored" in collect_startup_output(*card_directories, classic=True)
