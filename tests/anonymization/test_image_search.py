from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps, ImageSequence

from facedetect import Face, detect
from facedetect.anonymization import image_redaction, image_search
from facedetect.anonymization.high_recall import HighRecallDetector
from facedetect.anonymization.image_search import FrameBoxes, include_faces, search_frames
from facedetect.processing import images
from tests.helpers.clips import make_checkered_scene, make_scene

EXACT_BOXES = "--solid", "--shape", "box", "--margin", 0, "-j", 1


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_frames(path):
    with Image.open(path) as image:
        return [np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(image)]


def is_black(rgb, face):
    return not rgb[face.y : face.y + face.h, face.x : face.x + face.w].any()


def save_frames(frames, path, **options):
    frames[0].save(path, save_all=True, append_images=frames[1:], **options)


@pytest.mark.parametrize(
    "crop_box, side",
    [
        ((171, 100, 249, 178), 32),
        ((205, 75, 257, 127), 48),
        ((187, 89, 241, 143), 160),
        ((170, 64, 280, 174), 300),
    ],
)
@pytest.mark.parametrize("name", ["still.png", "pages.tif", "animation.png"])
def test_everything_that_detect_reports_is_hidden(run_cli, astronaut, crop_box, side, name):
    crop = Image.open(astronaut).crop(crop_box).resize((side, side))
    blank_frames = [] if name == "still.png" else [Image.new("RGB", crop.size, "gray")]
    save_frames([*blank_frames, crop], name, duration=50)
    assert run_cli(name, *EXACT_BOXES, "-o", f"out-{name}").status == 0
    faces = detect(crop)
    assert faces and all(is_black(read_frames(f"out-{name}")[-1], face) for face in faces)


def test_plain_detection_decodes_a_large_jpeg_at_its_own_resolution(astronaut):
    image = Image.new("RGB", (3000, 2800))
    image.paste(ImageOps.scale(Image.open(astronaut), 2))
    image.save("large.jpg")
    detector = HighRecallDetector(default_min_size=1500)  # too large to find the face itself
    assert search_frames(detector, "large.jpg")[0].faces == detect("large.jpg") != []


def test_two_boxes_of_one_face_merge_and_others_are_added():
    face, shifted, other = Face(10, 10, 40, 40, 0.5), Face(15, 5, 40, 40, 1), Face(99, 9, 9, 9, 0.7)
    assert include_faces([face], [shifted, other]) == [other, Face(10, 5, 45, 45, 0.5)]


@pytest.mark.parametrize("suffix", ["gif", "webp", "png"])
def test_animation_is_filled_at_both_ends_and_between(run_cli, suffix):
    centers = [(100 + 4 * index, 120) for index in range(16)]
    frames = [
        make_scene(center) if index in (3, 4, 11, 12) else make_checkered_scene(center)
        for index, center in enumerate(centers)
    ]
    for index, frame in enumerate(frames):
        frame[0, index] = 0  # encoders merge identical frames
    save_frames(list(map(Image.fromarray, frames)), f"in.{suffix}", duration=100, lossless=True)
    assert run_cli(f"in.{suffix}", "--solid", "-o", "out.png").status == 0
    for rgb, (x, y) in zip(read_frames("out.png"), centers, strict=True):
        assert is_black(rgb, Face(x - 24, y - 24, 48, 48, 1))


def test_pages_of_a_document_are_not_filled(run_cli):
    pages = [make_scene((160, 120)), make_scene(), make_scene((160, 120))]
    save_frames(list(map(Image.fromarray, pages)), "in.tif")
    assert run_cli("in.tif", "--solid", "-o", "out.tif").status == 0
    assert np.array_equal(read_frames("out.tif")[1], pages[1])


@pytest.mark.parametrize("source", ["alpha", "adjacent frames"])
def test_face_that_overlaps_a_detected_one_is_wholly_hidden(run_cli, monkeypatch, source):
    detected, overlapping = Face(100, 100, 60, 60, 1.0), Face(125, 100, 60, 60, 1.0)
    size = 320, 240
    if source == "alpha":
        Image.new("RGBA", size, (200, 200, 200, 200)).save("in.png")
        frames = [FrameBoxes(size, [detected])]
    else:
        animation = [Image.new("RGB", size, (200 + index, 200, 200)) for index in range(3)]
        save_frames(animation, "in.png", duration=50)
        frames = [FrameBoxes(size, [face]) for face in (overlapping, detected, overlapping)]
    monkeypatch.setattr(images, "search_frames", lambda *_: frames)
    monkeypatch.setattr(image_search, "search_frames", lambda *_: [FrameBoxes(size, [overlapping])])
    assert run_cli("in.png", *EXACT_BOXES, "-o", "out.png").status == 0
    assert is_black(read_frames("out.png")[len(frames) // 2], Face(100, 100, 85, 60, 1))


def test_only_doubtful_boxes_that_stay_visible_are_reviewed():
    hidden = [Face(100 * index, 0, 50, 50, 1) for index in range(9)]
    covered, visible = Face(705, 5, 40, 40, 0.1), Face(740, 30, 40, 40, 0.1)
    style = image_redaction.RedactionStyle()
    assert image_redaction._select_uncovered([covered, visible], hidden, style) == [visible]
    assert image_redaction._select_uncovered([visible], [], style) == [visible]


def test_summary_names_images_with_nothing_hidden(run_cli):
    Path("in").mkdir()
    Image.fromarray(make_scene((250, 120))).save("in/face.png")
    Image.fromarray(make_scene()).save("in/none.png")
    stderr = run_cli("in", "--blur", "-o", "out", "-j", 1).stderr
    assert stderr.splitlines()[1:] == [f"facedetect: nothing hidden in {Path('in/none.png')}"]
