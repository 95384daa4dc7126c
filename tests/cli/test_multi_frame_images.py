import csv
import json
import os

import numpy as np
import pytest
from PIL import Image, ImageSequence

from facedetect import detect, detect_many
from facedetect.io import image_writer

DURATIONS = [40, 250, 100]


@pytest.fixture
def frames(astronaut, tmp_path, monkeypatch):
    """Frames with no face, a face, and the face shifted. One palette makes GIF lossless."""
    monkeypatch.chdir(tmp_path)
    image = Image.open(astronaut).quantize().convert("RGB")
    return [image.crop((x, y, x + 300, y + 240)) for x, y in ((0, 270), (60, 0), (80, 0))]


def save_frames(frames, name, **options):
    frames[0].save(name, save_all=True, append_images=frames[1:], lossless=True, **options)
    return name


def read_animation(name):
    """Return the RGBA frames as one array, and their durations in milliseconds."""
    with Image.open(name) as image:
        frames = [frame.convert("RGBA") for frame in ImageSequence.Iterator(image)]
    return np.array(frames), [frame.info.get("duration") for frame in frames]


@pytest.mark.parametrize("suffix", ["tif", "gif", "webp", "png"])
def test_every_frame_is_searched(run_cli, frames, suffix):
    name = save_frames(frames, f"in.{suffix}")
    assert run_cli("-q", name).status == 0
    status, stdout, _ = run_cli("--json", name)
    assert status == 0
    record = json.loads(stdout)
    assert record["frames"] == 3 and [face["frame"] for face in record["faces"]] == [1, 2]
    status, stdout, _ = run_cli("--csv", name, "--crop", "faces")
    assert status == 0
    rows = csv.DictReader(stdout.splitlines())
    assert [row["frame"] for row in rows] == ["1", "2"] and len(os.listdir("faces")) == 2
    for option in ("--best", "--biggest"):
        status, stdout, _ = run_cli(option, name)
        assert status == 0 and len(stdout.split()) == 4
    [result] = detect_many([name])
    assert result.frames == list(map(detect, frames)) and len(result.faces) == 2


@pytest.mark.parametrize("suffix", ["tif", "gif", "webp", "png"])
@pytest.mark.parametrize("count", [1, 3])
def test_hiding_changes_the_faces_and_nothing_else(run_cli, frames, suffix, count):
    timing = {"duration": DURATIONS, "loop": 3} if count > 1 else {}
    name = save_frames(frames[-count:], f"in.{suffix}", **timing)
    assert run_cli(name, "--blur", "--no-any-angle", "--min-score", "0.9", "-o", "out").status == 0
    before, durations = read_animation(name)
    after, output_durations = read_animation(f"out/{name}")
    assert output_durations == durations and not any(map(detect, after))
    assert np.array_equal(before[:, :, :40], after[:, :, :40])
    # Gap filling extends a face back to an animation's first frame, but not to another page.
    assert np.array_equal(before[:-2], after[:-2]) == (suffix == "tif" or count == 1)
    assert Image.open(f"out/{name}").info.get("loop") == Image.open(name).info.get("loop")


@pytest.mark.parametrize(
    ("source", "loop", "target", "expected"),
    [
        ("gif", None, "gif", None),
        ("gif", None, "webp", 1),
        ("gif", 0, "png", 0),
        ("png", 3, "gif", 2),
    ],
)
def test_timing_is_preserved_across_formats(run_cli, frames, source, loop, target, expected):
    name = save_frames(frames, f"in.{source}", duration=DURATIONS, loop=loop)
    assert run_cli(name, "-o", f"out.{target}").status == 0
    assert read_animation(f"out.{target}")[1] == DURATIONS
    assert Image.open(f"out.{target}").info.get("loop") == expected


@pytest.mark.parametrize("suffix", ["gif", "webp", "png"])
def test_a_moving_shape_on_transparency_leaves_no_trail(run_cli, frames, suffix):
    shapes = [Image.new("RGBA", (64, 64)) for _ in range(4)]
    for index in (0, 1, 3):
        shapes[index].paste("black", (16 * index, 0, 16 * index + 16, 64))
    assert run_cli(save_frames(shapes, "in.png", duration=50), "-o", f"out.{suffix}").status == 0
    assert np.array_equal(read_animation(f"out.{suffix}")[0][..., 3], np.array(shapes)[..., 3])


def test_the_default_image_of_an_apng_stays_outside_the_animation(run_cli, frames):
    name = save_frames(frames[::-1], "in.png", default_image=True, duration=DURATIONS[1:])
    assert run_cli(name, "--solid", "-o", "out.png").status == 0
    after, durations = read_animation("out.png")
    assert durations == [None, *DURATIONS[1:]] and not any(map(detect, after))


def test_a_face_missed_between_two_frames_is_hidden(run_cli, frames):
    name = save_frames(
        [frames[1], Image.new("RGB", (300, 240), "white"), frames[2]], "in.png", duration=50
    )
    assert run_cli(name, "--solid", "-o", "out.png").status == 0
    assert read_animation("out.png")[0][1, 118, 155].tolist() == [0, 0, 0, 255]


def test_pages_keep_their_own_sizes_and_modes(run_cli, frames):
    pages = [frames[0].convert("L"), frames[1].resize((600, 480)).convert("CMYK")]
    assert run_cli(save_frames(pages, "in.tif"), "--blur", "-o", "out.tif").status == 0
    for page, after in zip(pages, ImageSequence.Iterator(Image.open("out.tif")), strict=True):
        assert (after.size, after.mode, detect(after)) == (page.size, page.mode, [])


@pytest.mark.parametrize(
    ("target", "limits", "cause"),
    [
        ("out.jpg", {}, "JPEG holds one"),
        ("out.gif", {}, "differ in size"),
        ("out.webp", {"MAX_PIXELS": 100_000}, "add up to"),
        ("out.tif", {"_MAX_TIFF_BYTES": 100_000}, "add up to"),
    ],
)
def test_frames_that_do_not_fit_are_refused(run_cli, frames, target, limits, cause, monkeypatch):
    for name, value in limits.items():
        monkeypatch.setattr(image_writer, name, value)
    source = save_frames([*frames, frames[0].reduce(2)], "in.tif")
    status, _, stderr = run_cli(source, "-o", target)
    [line] = stderr.splitlines()
    assert status == 1 and cause in line and os.listdir() == ["in.tif"]
