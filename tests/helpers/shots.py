"""Frames with textured backgrounds, for tests of scene cuts."""

import numpy as np
from PIL import Image

from tests.helpers.clips import make_scene


def make_background(seed, size=(320, 240)):
    """Return an RGB array of smooth random blobs, which differ for each `seed`."""
    cells = np.random.default_rng(seed).integers(30, 200, (12, size[0] // 20, 3), np.uint8)
    return np.array(Image.fromarray(cells).resize(size, Image.Resampling.BICUBIC))


def make_shot(seed, center=(160, 120)):
    """Return a 320x240 frame with the sample face at `center`, on the background of `seed`."""
    frame = make_background(seed)
    x, y = center
    head_region = slice(y - 50, y + 50), slice(x - 50, x + 50)
    frame[head_region] = make_scene(center)[head_region]
    return frame


def replace_person(frame, center=(160, 120)):
    """Return `frame` with a face that looks different: mirrored, rolled and with other marks."""
    x, y = center
    head_region = slice(y - 50, y + 50), slice(x - 50, x + 50)
    head = Image.fromarray(frame[head_region][:, ::-1]).rotate(20, Image.Resampling.BILINEAR)
    marks = np.random.default_rng(0).normal(0, 22, (14, 14)).astype(np.float32)
    marks = np.array(Image.fromarray(marks).resize(head.size, Image.Resampling.BICUBIC))
    result = frame.copy()
    result[head_region] = np.clip(np.array(head) + marks[..., None], 0, 255)
    return result


def blend_frames(first, second, frame_count):
    """Return the `frame_count` frames of a dissolve between two frames."""
    weights = np.linspace(0, 1, frame_count + 2)[1:-1]
    return [((1 - weight) * first + weight * second).astype(np.uint8) for weight in weights]


def get_ids(results):
    """Return the ids of each frame's faces."""
    return [[face.id for face in faces] for faces in results]
