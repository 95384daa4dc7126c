import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from facedetect import Tracker, detect
from facedetect.anonymization.high_recall import HighRecallDetector
from tests.helpers.clips import make_scene, measure_detail, read_clip, write_clip
from tests.helpers.shots import blend_frames, make_background, make_shot, replace_person

LEFT, CENTER, RIGHT = (70, 120), (160, 120), (250, 120)


@pytest.fixture
def anonymize(run_cli, tmp_path, monkeypatch):
    """A function that hides the faces of in.mp4 in out/out.mp4, with more options."""
    monkeypatch.chdir(tmp_path)
    Path("out").mkdir()
    return lambda options: run_cli(
        *f"video in.mp4 -o out/out.mp4 --overwrite -j 1 {options}".split()
    )


def get_hidden_mask():
    """Return for each frame of the output whether the face at CENTER is black."""
    return [bool(rgb[100:140, 145:175].max() < 20) for rgb in read_clip("out/out.mp4")[0]]


def test_kept_track_stays_visible_with_or_without_a_list(anonymize):
    write_clip("in.mp4", [make_scene(LEFT, RIGHT)] * 3)
    printed = anonymize("--blur --json").stdout
    Path("faces.json").write_text(printed)
    left_faces = (face for face in json.loads(printed.splitlines()[0])["faces"] if face["x"] < 160)
    track_id = max(left_faces, key=lambda face: face["score"])["id"]
    for options in "", "--faces faces.json --margin 4":
        stderr = anonymize(f"--blur --keep {track_id},99 --review review {options}").stderr
        assert f"left face {track_id} visible in 3 frames" in stderr and "no face 99" in stderr
        assert Path("review/kept-001.jpg").exists()
        for rgb in read_clip("out/out.mp4")[0]:
            assert measure_detail(rgb, LEFT) > 4 * measure_detail(rgb, RIGHT)


@pytest.mark.parametrize("is_similar_shot", [False, True])
def test_kept_track_ends_at_a_cut(anonymize, is_similar_shot):
    second_shot = replace_person(make_shot(1)) if is_similar_shot else make_shot(2)
    write_clip("in.mp4", [make_shot(1)] * 6 + [second_shot] * 6)
    assert "left face 1 visible in 6 frames" in anonymize("--solid --keep 1").stderr
    assert get_hidden_mask() == [False] * 6 + [True] * 6


def test_box_beyond_a_cut_is_not_kept_and_survives_a_list(anonymize):
    write_clip("in.mp4", [make_shot(1)] * 4 + [make_background(2)] * 4)
    Path("faces.json").write_text(anonymize("--solid --json").stdout)
    for options in "", "--faces faces.json":
        assert anonymize(f"--solid --keep 1 {options}").status == 0
        assert get_hidden_mask() == [False] * 4 + [True] * 4


def test_kept_track_is_hidden_during_a_dissolve(anonymize):
    first, second = make_shot(1), replace_person(make_shot(2))
    write_clip("in.mp4", [first] * 20 + blend_frames(first, second, 12) + [second] * 4)
    anonymize("--solid --keep 1")
    hidden_mask = get_hidden_mask()
    assert not any(hidden_mask[:10]) and all(hidden_mask[23:])


@pytest.mark.parametrize("kind", ["flash", "fade", "pan"])
def test_face_stays_hidden_through_an_apparent_cut(anonymize, kind):
    shot = make_shot(1)
    undetectable_frames = {
        "flash": [np.full_like(shot, 255)] * 30,
        "fade": blend_frames(shot, 255, 15) + blend_frames(255, shot, 15),
        "pan": [make_background(seed) for seed in range(2, 32)],
    }[kind]
    write_clip("in.mp4", [shot] * 4 + undetectable_frames + [shot] * 4)
    anonymize("--solid")
    assert get_hidden_mask() == [True] * 38


def test_tracked_boxes_contain_those_of_plain_detection(astronaut):
    image = Image.open(astronaut)
    tracker = Tracker(HighRecallDetector(), spread=1)
    # The high-recall search alone misses the first two, and the jumps make the filter lag.
    for box in (171, 100, 249, 178), (167, 101, 239, 173), (170, 64, 280, 174), (164, 96, 244, 176):
        frame = image.crop(box).resize((32, 32))
        (expected,) = detect(frame)
        assert any(
            face.x <= expected.x <= expected.x + expected.w <= face.x + face.w
            and face.y <= expected.y <= expected.y + expected.h <= face.y + face.h
            for face in tracker.update(frame)
            if not face.missed
        )


@pytest.mark.parametrize("options", ["--keep 1", "--margin 1", "--blur -o out.mp4 --keep one"])
def test_invalid_options_give_one_error_line(run_cli, tmp_path, monkeypatch, options):
    monkeypatch.chdir(tmp_path)
    write_clip("in.mp4", [make_scene()])
    status, stdout, stderr = run_cli("video", "in.mp4", *options.split())
    assert (status, stdout, stderr.count("\n")) == (1, "", 1)
