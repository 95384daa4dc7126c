"""Packing a step's patches into its window."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from facedetect.features.patches import Patch
from facedetect.imaging.pyramid import RESAMPLE_WIDTH
from facedetect.training.config import Box, Window

PREFERRED_WIDTH = 64  # pixels including the border, so that one row of cells fills one vector
MAX_WINDOW_SIDE = 96  # pixels; memory grows with the area


class PatchLayout(NamedTuple):
    """The geometry fields of a model step."""

    window: Window
    box: Box  # of the object in the first patch
    patches: tuple[Patch, ...]


def pack_patches(patches: Sequence[Patch], width: int = PREFERRED_WIDTH) -> PatchLayout:
    """Position each patch as near the top of a window as it fits (skyline packing).

    If they do not fit in `width` pixels, the window is widened to MAX_WINDOW_SIDE. Patches that
    still do not fit are dropped.
    """
    first = patches[0]
    skyline = [0] * math.ceil(max(width, first.w + 2) / RESAMPLE_WIDTH)
    packed = []
    for patch in patches:
        span = math.ceil((patch.w + 2) / RESAMPLE_WIDTH)
        columns = range(len(skyline) - span + 1)
        y, column = min((max(skyline[column : column + span]), column) for column in columns)
        if y + patch.h > MAX_WINDOW_SIDE:
            if width < MAX_WINDOW_SIDE:
                return pack_patches(patches, MAX_WINDOW_SIDE)
            continue
        skyline[column : column + span] = [y + patch.h + 2] * span
        packed.append(patch._replace(x=column * RESAMPLE_WIDTH, y=y))
    window = max(patch.x + patch.w for patch in packed), max(patch.y + patch.h for patch in packed)
    box = 0, (first.h - first.object_height) / 2, first.w, first.object_height
    return PatchLayout(window, box, tuple(packed))
