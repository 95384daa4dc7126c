"""OpenCV's XML: valid files round-trip, and invalid ones are refused with a one-line error."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from facedetect.errors import FacedetectError
from facedetect.model.opencv_xml import MAX_XML_BYTES, read_xml, wrap_opencv_cascade, write_xml
from facedetect.model.serialization import load_model
from tests.helpers.fuzzing import get_load_error, load_and_scan, mutate_content
from tests.helpers.model_files import save_model
from tests.helpers.opencv_reference import make_random_cascade

TRAINCASCADE_XML = """<?xml version="1.0"?>
<opencv_storage><cascade type_id="opencv-cascade-classifier">
<stageType>BOOST</stageType><featureType>HAAR</featureType><height>10</height><width>12</width>
<stages><_><stageThreshold>-0.25</stageThreshold><weakClassifiers><_>
<internalNodes>0 1 0 1.5e-02 -1 -2 1 -0.5</internalNodes><leafValues>-1. 2. 3.</leafValues>
</_></weakClassifiers></_></stages>
<features><_><rects><_>1 2 8 6 -1.</_><_>5 2 4 6 2.</_></rects></_>
<_><rects><_>4 1 4 4 -1.</_><_>4 1 2 4 2.</_></rects><tilted>1</tilted></_></features>
</cascade></opencv_storage>
"""
HAARTRAINING_XML = """<?xml version="1.0"?>
<opencv_storage><my_cascade type_id="opencv-haar-classifier"><size>12 10</size>
<stages><_><trees><_>
<_><feature><rects><_>1 2 8 6 -1.</_><_>5 2 4 6 2.</_></rects><tilted>0</tilted></feature>
<threshold>1.5e-002</threshold><left_val>-1.</left_val><right_node>1</right_node></_>
<_><feature><rects><_>4 1 4 4 -1.</_><_>4 1 2 4 2.</_></rects><tilted>1</tilted></feature>
<threshold>-0.5</threshold><left_val>2.</left_val><right_val>3.</right_val></_>
</_></trees><stage_threshold>-0.25</stage_threshold><parent>-1</parent><next>-1</next></_></stages>
</my_cascade></opencv_storage>
"""


def assert_same_cascade(*models):
    (first,), (second,) = (model.steps for model in models)
    assert (first.kind, first.window) == (second.kind, second.window)
    for name, array in first.get_arrays().items():
        np.testing.assert_array_equal(array, getattr(second, name), name, strict=True)


def test_both_formats_give_the_same_tree():
    model = read_xml(TRAINCASCADE_XML.encode())
    cascade = model.scan
    assert cascade.window == (12, 10)
    assert cascade.children.tolist() == [[0, 1], [0, 0]]
    assert cascade.votes.tolist() == [[-1, 0], [2, 3]]
    assert cascade.rectangles[1].tolist() == [[4, 1, 4, 4], [4, 1, 2, 4], [0, 0, 0, 0]]
    assert cascade.channels[:, 0].tolist() == [0, 1]
    assert_same_cascade(model, read_xml(HAARTRAINING_XML.encode()))


@pytest.mark.parametrize(
    "content",
    [
        TRAINCASCADE_XML.replace("\n", "\r\n").encode("utf-8-sig"),
        TRAINCASCADE_XML.encode("utf-16"),
        ("<!-- licence -->\n" + TRAINCASCADE_XML).encode(),
        TRAINCASCADE_XML.replace("<stages>", "<!--- Castrillón -- <!DOCTYPE & ---><stages>").encode(
            "latin-1"
        ),
        TRAINCASCADE_XML.replace("HAAR", '"HAAR"').encode(),
    ],
)
def test_encodings_and_comments_are_accepted(content, tmp_path):
    (tmp_path / "my cascade.XML.txt").write_bytes(content)
    assert_same_cascade(
        load_model(tmp_path / "my cascade.XML.txt"), read_xml(TRAINCASCADE_XML.encode())
    )


@given(st.integers(0, 2**32), st.sampled_from(["haar", "lbp"]), *[st.integers(3, 60)] * 2)
def test_round_trip_is_exact(seed, kind, width, height):
    cascade = make_random_cascade(np.random.default_rng(seed), kind, (width, height), stage_count=2)
    assert_same_cascade(
        read_xml(write_xml(wrap_opencv_cascade(cascade))), wrap_opencv_cascade(cascade)
    )


def test_settings_round_trip_under_their_stored_keys():
    settings = {
        "scale_step": 1.25,
        "calibration": (0.5, -2.0),
        "min_score": 0.75,
        "training": {"command": "train --classic " * 20},
    }
    cascade = replace(read_xml(TRAINCASCADE_XML.encode()).scan, box=(1, 2, 8, 6))
    content = write_xml(replace(wrap_opencv_cascade(cascade), **settings))
    stored = json.loads(re.search(rb"(?s)settings(.*)-->", content)[1], strict=False)
    assert list(stored) == ["box", *settings]
    model = read_xml(content)
    assert model.scan.box == (1, 2, 8, 6)
    assert {name: getattr(model, name) for name in settings} == settings


def test_suffix_selects_the_format(tmp_path):
    for name, signature in ("a.XML", b"<?xml"), ("a.npz", b"PK"):
        save_model(read_xml(TRAINCASCADE_XML.encode()), tmp_path / name)
        assert (tmp_path / name).read_bytes().startswith(signature)
        assert_same_cascade(load_model(tmp_path / name), read_xml(TRAINCASCADE_XML.encode()))
    with pytest.raises(FacedetectError, match="cannot express"):
        save_model(load_model("fast"), tmp_path / "fast.xml")
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize(
    "old, new, cause",
    [
        ("-1 -2 1 -0.5", "-1 1 1 -0.5", "cycle"),
        ("0 1 0 1.5", "0 7 0 1.5", "leads out"),
        ("-1 -2 1 -0.5", "-1 -3 1 -0.5", "leaf 3, which is missing"),
        ("-1 -2 1 -0.5", "-1 -2 2 -0.5", "feature index must be an integer in [0, 1], got 2"),
        ("-1 -2 1 -0.5", "-1 -2 -1 -0.5", "feature index must be an integer in [0, 1], got -1"),
        ("-1 -2 1 -0.5", "-1 -2 1", "do not match"),
        ("-1 -2 1 -0.5", "-1 -2 1 nan", "not finite"),
        ("-1 -2 1 -0.5", "-1 -2 1 1e99", "not finite"),
        ("-1 -2 1 -0.5", "-1 -2 1 -0,5", "only numbers"),
        ("1 2 8 6", "5 2 8 6", "outside the window"),
        ("4 1 4 4", "3 1 4 4", "outside the window"),
        ("1 2 8 6", "-1 2 8 6", "negative"),
        ("1 2 8 6", "65537 2 8 6", "32767], got 65537"),
        ("<width>12", "<width>100000", "3 to 512"),
        ("<width>12</width>", "", "<width> is missing"),
        ("HAAR", "HOG", "HOG features"),
        ("stages>", "layers>", "contains no cascade"),
        ("opencv_storage", "svg", "got <svg>"),
        ("</opencv_storage>", "", "truncated"),
        ("<stages>", "<!-- <stages>", "truncated"),
        ('<?xml version="1.0"?>', "<!DOCTYPE html>", "web page"),
        ('<?xml version="1.0"?>', "%YAML:1.0", "neither XML nor"),
    ],
)
def test_invalid_xml_is_refused_with_the_cause(old, new, cause, tmp_path):
    assert cause in get_load_error(tmp_path / "bad.xml", TRAINCASCADE_XML.replace(old, new))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le"])
def test_entities_are_never_expanded(encoding, tmp_path):
    text = TRAINCASCADE_XML.replace(
        "<opencv_storage>", '<!DOCTYPE a [<!ENTITY w "12">]><opencv_storage>'
    )
    message = get_load_error(tmp_path / "bad.xml", text.replace(">12<", ">&w;<").encode(encoding))
    assert re.search("entities|neither XML", message)


def test_empty_and_oversized_files_are_refused(tmp_path):
    path = tmp_path / "bad.xml"
    assert "is empty" in get_load_error(path, "")
    assert "16 MB" in get_load_error(path, TRAINCASCADE_XML + " " * MAX_XML_BYTES)
    assert "tags" in get_load_error(path, "<opencv_storage>" + "<a>" * 2_000_000)
    deeply_nested = f"<opencv_storage>{'<a>' * 50_000}{'</a>' * 50_000}</opencv_storage>"
    assert "no cascade" in get_load_error(path, deeply_nested)
    large_feature = re.sub(">1[02]<", ">512<", TRAINCASCADE_XML).replace("1 2 8 6", "0 0 512 512")
    many_trees = re.sub("(?s)<_>\n<int.*?</_>", lambda match: match[0] * 999, large_feature)
    assert "cover over" in get_load_error(path, many_trees)


def test_error_for_a_missing_cascade_suggests_the_download(tmp_path):
    with pytest.raises(FacedetectError, match="facedetect cascades.*'default' and 'fast'"):
        load_model(tmp_path / "haarcascade_frontalface_default.xml")


@pytest.mark.parametrize("kind", ["haar", "lbp", "old", "new"])
def test_fuzzed_xml(kind, tmp_path):
    rng = np.random.default_rng(0)
    if kind in ("haar", "lbp"):
        cascade = make_random_cascade(rng, kind, (14, 12), stage_count=2)
        content = write_xml(wrap_opencv_cascade(cascade))
    else:
        content = (HAARTRAINING_XML if kind == "old" else TRAINCASCADE_XML).encode()
    load_and_scan(tmp_path / "fuzzed.xml", (mutate_content(rng, content) for _ in range(200)))
