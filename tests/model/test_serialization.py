"""Model files: valid ones survive a round trip, and others are rejected with their cause."""

import zipfile
from dataclasses import astuple, fields, replace

import numpy as np
import pytest

from facedetect.detection.detector import Detector
from facedetect.model.archive import MAX_MODEL_BYTES
from facedetect.model.opencv_xml import wrap_opencv_cascade
from facedetect.model.schema import SCHEMAS
from facedetect.model.serialization import (
    SHIPPED_MODELS,
    load_model,
    resolve_model_path,
    serialize_model,
)
from facedetect.model.types import FernScan, Model
from tests.helpers import reference
from tests.helpers.fern_reference import make_random_fern_scan
from tests.helpers.fuzzing import (
    EDGE_CASE_NUMBERS,
    check_detections,
    get_load_error,
    load_and_scan,
    mutate_content,
)
from tests.helpers.model_files import (
    encode_zip,
    get_entries,
    read_array,
    read_entries,
    read_header,
    replace_array,
    replace_header,
    replace_setting,
    save_model,
)
from tests.helpers.opencv_reference import make_random_cascade
from tests.helpers.paths import TEST_DATA_DIRECTORY

# Saved by earlier releases. Never regenerate them.
FORMAT_1_PATH = TEST_DATA_DIRECTORY / "format-1.npz"
FORMAT_2_PATH = TEST_DATA_DIRECTORY / "format-2.npz"

MODEL = reference.make_random_model(np.random.default_rng(0))
ENTRIES = get_entries(MODEL)
FERN_MODEL = MODEL.replace_step(0, make_random_fern_scan(np.random.default_rng(0), 5))


def test_a_model_is_saved_in_the_oldest_version_that_holds_it(tmp_path):
    forest = replace(MODEL.steps[2], early_accept_threshold=2.0, early_accept_bonus=1.5)
    bonus_model = MODEL.replace_step(2, forest)
    for model, expected_version in (MODEL, 2), (FERN_MODEL, 3), (bonus_model, 3):
        assert read_header(get_entries(model))["version"] == expected_version
        save_model(model, path := tmp_path / "model.npz")
        for step, loaded_step in zip(model.steps, load_model(path).steps, strict=True):
            np.testing.assert_equal(astuple(loaded_step), astuple(step))


@pytest.mark.parametrize(
    "key, index, value, expected",
    [
        ("boxes", (0, 0, 0), (21, 0, 0), "is on no plane"),
        ("boxes", (0, 0, 1), (16, 3, 0), "lies outside the window"),
        ("boxes", (4, 3, 0), (0, 0, 8), "lies outside the window"),
        ("votes", (1, 2), 32, "is not in [-31, 31]"),
        ("stage_thresholds", 0, np.nan, "is not finite"),
    ],
)
def test_an_invalid_fern_scan_is_rejected(tmp_path, key, index, value, expected):
    entries = get_entries(FERN_MODEL)
    array = read_array(entries, f"0.{key}")
    array[index] = value
    assert expected in get_load_error(tmp_path / "m.npz", replace_array(entries, f"0.{key}", array))


def test_unsafe_and_foreign_archives_are_rejected(tmp_path):
    path = tmp_path / "invalid.npz"
    votes = ENTRIES["0.votes.npy"]
    huge_votes = votes.replace(b"(12, 2), }" + b" " * 12, b"(12000000000000, 2), }")
    zip_bomb = encode_zip({"a": bytes(MAX_MODEL_BYTES + 1)}, zipfile.ZIP_DEFLATED)
    without_votes = {name: data for name, data in ENTRIES.items() if name != "0.votes.npy"}
    for content, expected in [
        (replace_array(ENTRIES, "0.votes", np.array([{}])), "must be numeric, got dtype object"),
        (encode_zip(ENTRIES | {"0.votes.npy": huge_votes}), "for shape (12000000000000, 2)"),
        (encode_zip(without_votes), "array '0.votes' is missing"),
        (zip_bomb, "64 MB"),
        (encode_zip(ENTRIES, zipfile.ZIP_BZIP2), "not written by facedetect"),
        (encode_zip({"weights.npy": votes}), "not written by facedetect"),
        (replace_header(ENTRIES, [1]), "not written by facedetect"),
    ]:
        assert expected in get_load_error(path, content)


@pytest.mark.parametrize(
    "key_path, value, expected",
    [
        (["version"], 999, "format version 999 needs a newer facedetect"),
        (["version"], "2", "version must be a positive integer, got '2'"),
        (["format"], "other", "format is 'other'"),
        (["steps"], 3, "steps must be a list, got 3"),
        (["steps", 1], None, "step 1: must be a JSON object, got None"),
        (["steps", 1, "step"], "network", "got 'network'"),
        (["steps", 1, "sure"], 1, "step 1: unknown key 'sure'"),
        (["steps", 1, "patches"], [[0]], "step 1: patches must be lists of 5 to 7 numbers"),
        (["default_min_size"], 40, "unknown key 'default_min_size'"),
    ],
)
def test_invalid_header_is_rejected(key_path, value, expected, tmp_path):
    content = replace_setting(ENTRIES, key_path, value)
    assert expected in get_load_error(tmp_path / "invalid.npz", content)


def test_only_keys_with_a_format_default_may_be_omitted(tmp_path):
    path = tmp_path / "model.npz"
    header = read_header(ENTRIES)
    del header["lenience"], header["steps"][2]["carried"]
    path.write_bytes(replace_header(ENTRIES, header))
    model = load_model(path)
    assert (model.small_level_score_bias, model.steps[2].prior_score_weight) == (0, 1)
    del header["scale_step"]
    assert "key 'scale_step' is missing" in get_load_error(path, replace_header(ENTRIES, header))


@pytest.mark.parametrize("kind", ["haar", "lbp", "channels", "ferns"])
def test_fuzzed_archives(kind, tmp_path):
    rng = np.random.default_rng(0)
    if kind == "channels":
        entries = ENTRIES
    elif kind == "ferns":
        entries = get_entries(FERN_MODEL)
    else:
        entries = get_entries(wrap_opencv_cascade(make_random_cascade(rng, kind, (14, 12), 2)))
    header_json = read_array(entries, "header").tobytes()

    def make_fuzzed_archive():
        name = rng.choice(list(entries))
        mutation = rng.random()
        if mutation < 0.1:
            return mutate_content(rng, encode_zip(entries, zipfile.ZIP_DEFLATED))
        if mutation < 0.25:
            return encode_zip(entries | {name: mutate_content(rng, entries[name])})
        if mutation < 0.5:
            header = np.frombuffer(mutate_content(rng, header_json), np.uint8)
            return replace_array(entries, "header", header)
        key = name.removesuffix(".npy")
        array = read_array(entries, key)
        if array.size:
            with np.errstate(all="ignore"):
                edge_values = np.array(EDGE_CASE_NUMBERS.split(), float).astype(array.dtype)
            array.flat[rng.integers(array.size)] = rng.choice(edge_values)
        return replace_array(entries, key, array)

    load_and_scan(tmp_path / "fuzzed.npz", (make_fuzzed_archive() for _ in range(200)))


def test_format_1_file_is_loaded_completely(astronaut):
    model = load_model(FORMAT_1_PATH)
    assert [step.window for step in model.steps] == [(24, 28), (46, 54), (46, 54)]
    assert model.tree_count == 704
    assert (model.min_size, model.scale_step, model.min_score) == (24, 1.32, 0.5)
    assert model.calibration == (0.567713, -3.85848)
    assert not model.uses_color
    stored = read_entries(FORMAT_1_PATH.read_bytes())
    assert model.training == read_header(stored)["training"]
    for name, array in model.scan.get_arrays().items():
        np.testing.assert_array_equal(array, read_array(stored, name), strict=True)
    weights = model.steps[-1].weights
    landmark_inputs = np.s_[-11:-1]
    assert not weights[:, landmark_inputs].any()
    other_weights = np.delete(weights, landmark_inputs, axis=1)
    np.testing.assert_array_equal(other_weights.T, read_array(stored, "closer.refiner"))

    faces = Detector(model, min_size=80).detect(astronaut)
    assert astuple(faces[0])[:4] == pytest.approx((177, 58, 94, 122), abs=5)  # 0.1.0's result
    assert {(face.angle, face.landmarks, face.yaw) for face in faces} == {(0, None, None)}


def test_format_2_file_is_loaded_completely(astronaut):
    model = load_model(FORMAT_2_PATH)
    windows = [step.window for step in model.steps]
    assert windows == [(24, 28), (22, 26), (62, 34), (54, 38), (62, 38)]
    assert model.steps[1].merge_iou_threshold == 0.6
    assert model.steps[1].suppression_margin == 4
    assert model.steps[-1].early_accept_threshold == 6
    assert model.tree_count == 1538
    assert model.small_level_score_bias == 1.4
    assert model.uses_color

    (face,) = Detector(model, min_size=80).detect(astronaut)
    assert astuple(face)[:4] == pytest.approx((177, 67, 90, 110), abs=5)
    expected_landmarks = [(203, 103), (246, 106), (221, 132), (200, 145), (241, 150)]
    np.testing.assert_allclose(face.landmarks, expected_landmarks, atol=4)


@pytest.mark.parametrize("name", [FORMAT_2_PATH, *SHIPPED_MODELS], ids=str)
def test_resaving_reproduces_every_entry(name):
    stored = read_entries(resolve_model_path(name).read_bytes())
    assert list(get_entries(load_model(name)).items()) == list(stored.items())


def test_newest_schema_stores_every_field():
    def get_field_names(dataclass_type):
        return {field.name for field in fields(dataclass_type)}

    schema = SCHEMAS[-1]
    assert {"steps", *schema.model_keys.values()} == get_field_names(Model)
    for step_schema in schema.step_schemas.values():
        setting_fields = set(step_schema.setting_keys.values()) - {None}
        array_fields = set(step_schema.array_keys.values())
        assert array_fields == set(step_schema.step_type.ARRAY_FIELDS)
        unused_fields = {"patches"} if step_schema.step_type is FernScan else set()
        expected_fields = get_field_names(step_schema.step_type) - unused_fields
        assert setting_fields | array_fields == expected_fields


def save_and_reload(model, path):
    """Return the reloaded `model`, after checking that no field and no saved byte changed."""
    save_model(model, path)
    reloaded = load_model(path)
    np.testing.assert_equal(list(map(vars, reloaded.steps)), list(map(vars, model.steps)))
    assert vars(replace(reloaded, steps=())) == vars(replace(model, steps=()))
    assert serialize_model(reloaded, path) == path.read_bytes()
    return reloaded


def test_round_trip_keeps_every_step_and_setting(tmp_path):
    reloaded = save_and_reload(MODEL, tmp_path / "model.npz")
    expected = check_detections(Detector(MODEL, min_score=0))
    assert expected
    assert check_detections(Detector(reloaded, min_score=0)) == expected


def test_resaved_format_1_model_finds_the_same_boxes(tmp_path, astronaut):
    model = load_model(FORMAT_1_PATH)
    reloaded = save_and_reload(model, tmp_path / "model.npz")
    faces = Detector(reloaded, min_size=80).detect(astronaut)
    assert [astuple(face)[:4] for face in faces] == [(176, 62, 93, 119), (127, 328, 85, 107)]
    assert faces == Detector(model, min_size=80).detect(astronaut)
