"""Redacting faces in a video frame.

Working in YUV avoids two color conversions, which would take as long as encoding does.
"""

from collections.abc import Sequence

import numpy as np

from facedetect.anonymization.redaction import RedactionStyle
from facedetect.geometry import Face
from facedetect.io.video_frame import VideoFrame, split_yuv_planes

_NEUTRAL_CHROMA = 128


def redact_frame(
    frame: VideoFrame, faces: Sequence[Face], style: RedactionStyle, kept_faces: Sequence[Face] = ()
) -> np.ndarray:
    """Return `frame.to_yuv()` with `faces` redacted.

    The boxes of `kept_faces` stay visible, except where they overlap a box of `faces`.
    """
    yuv = frame.to_yuv()
    luma, chroma = split_yuv_planes(yuv)
    _redact_plane(luma, faces, kept_faces, style, black_level=0)
    halved_faces = [_halve_box(face) for face in faces]
    halved_kept_faces = [_halve_box(face) for face in kept_faces]
    for plane in chroma:
        _redact_plane(plane, halved_faces, halved_kept_faces, style, _NEUTRAL_CHROMA)
    return yuv


def _redact_plane(
    plane: np.ndarray,
    faces: Sequence[Face],
    kept_faces: Sequence[Face],
    style: RedactionStyle,
    black_level: int,
) -> None:
    if not kept_faces:
        style.apply(plane, faces, black_level)
        return
    redacted = plane.copy()
    style.apply(redacted, faces, black_level)
    mask = np.ones(plane.shape, bool)
    for boxes, is_redacted in (kept_faces, False), (faces, True):
        for box in boxes:
            mask[box.y : box.y + box.h, box.x : box.x + box.w] = is_redacted
    np.copyto(plane, redacted, where=mask)


def _halve_box(face: Face) -> Face:
    """Return a box that contains `face` in a chroma plane."""
    return Face(face.x // 2, face.y // 2, face.w // 2 + 1, face.h // 2 + 1, face.score, face.angle)
