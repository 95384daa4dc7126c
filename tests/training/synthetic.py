"""Synthetic objects and datasets for the training tests."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

from facedetect import train
from facedetect.imaging.warp import make_rotation_matrix
from tests.helpers.reference import make_texture

ORANGE, GREEN = (235, 160, 110), (110, 224, 110)  # with equal gray levels
_LANDMARKS = np.array([(-0.18, -0.15), (0.18, -0.15), (0, 0.06), (-0.14, 0.26), (0.14, 0.26)])
_SUPERSAMPLING = 3


def discard_line(line):
    """A `progress` callback that prints nothing."""


QUICK_OPTIONS = frozendict(trees=80, progress=discard_line)


def collect_startup_output(*arguments, **options):
    """Return what `train` reports before its first stage."""
    lines = []

    def report(line):
        lines.append(line)
        if "held out" in line:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(*arguments, progress=report, **options)
    return "\n".join(lines)


def interrupt_at_stage(number):
    """Return a `progress` callback that simulates Ctrl-C after a stage."""

    def report(line):
        if line.startswith(f"stage {number}:"):
            raise KeyboardInterrupt

    return report


def draw_card(rng, height):
    """Return a dark letter F on a light card, with an aspect ratio of 1.5."""
    image = Image.new("L", (96, 64), int(rng.integers(150, 255)))
    letter_level = int(rng.integers(0, 90))
    for bar in (14, 10, 30, 54), (14, 10, 82, 20), (14, 30, 64, 40):
        ImageDraw.Draw(image).rectangle((bar + rng.integers(-2, 3, 4)).tolist(), letter_level)
    return image.resize((height * 3 // 2, height), Image.Resampling.BILINEAR)


def draw_card_image(rng, height):
    """Return a textured image with one card, and the card's box."""
    image = Image.fromarray(make_texture(rng, 130, 170))
    x, y = rng.integers(5, 60, 2)
    image.paste(draw_card(rng, height), (x, y))
    return image, (x, y, height * 3 // 2, height)


def make_color_texture(rng):
    """Return a 150x80 RGB image."""
    return Image.fromarray(np.dstack([make_texture(rng, 80, 150) for _ in range(3)]))


def draw_face_pair(rng, colors=(ORANGE, GREEN)):
    """Return an image of two faces side by side, and the box and landmarks of the first."""
    image = make_color_texture(rng).resize((150 * _SUPERSAMPLING, 80 * _SUPERSAMPLING))
    centers = rng.permutation([(40, 40), (110, 40)]) + rng.uniform(-8, 8, (2, 2))
    labels = [_draw_face(image, rng, *face) for face in zip(centers, colors, strict=True)]
    return image.reduce(_SUPERSAMPLING), *labels[0]


def write_face_set(directory, count, colors=(ORANGE, GREEN)):
    """Write face pairs in RetinaFace's format, with a label on the first face of each only."""
    rng = np.random.default_rng(count)
    lines = []
    for index in range(count):
        image, box, landmarks = draw_face_pair(rng, colors)
        image.save(directory / f"{index}.bmp")
        values = [*box, *np.pad(landmarks, [(0, 0), (0, 1)]).ravel(), 1]
        lines += [f"# {index}.bmp", " ".join(f"{value:.2f}" for value in values)]
    (directory / "label.txt").write_text("\n".join(lines))
    return directory


def _draw_face(image, rng, center, color):
    draw = ImageDraw.Draw(image)
    height = rng.uniform(36, 52)
    landmarks = _LANDMARKS + rng.normal(0, 0.012, (5, 2))
    landmarks[2, 0] = rng.choice([-0.08, 0.08])
    landmarks = center + height * landmarks @ make_rotation_matrix(rng.uniform(-14, 14))
    radii = height * np.array([0.4, 0.5])
    draw.ellipse((_SUPERSAMPLING * np.append(center - radii, center + radii)).tolist(), color)
    for point, radius in zip(landmarks, height * np.array([6, 6, 4, 3, 3]) / 100, strict=True):
        draw.circle((_SUPERSAMPLING * point).tolist(), _SUPERSAMPLING * radius, "black")
    draw.line((_SUPERSAMPLING * landmarks[3:]).ravel().tolist(), "black", round(height / 10))
    return np.append(center - radii, 2 * radii), landmarks
