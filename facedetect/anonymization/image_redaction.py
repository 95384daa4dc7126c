"""Redacting the frames of one image file, and collecting their review tiles."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from PIL import Image

from facedetect.anonymization.image_search import (
    FrameBoxes,
    find_gap_boxes,
    include_transparent_faces,
)
from facedetect.anonymization.redaction import RedactionStyle, clear_transparent_pixels
from facedetect.anonymization.review import DOUBTFUL, HIDDEN, ReviewTile
from facedetect.detection.detector import Detector
from facedetect.geometry import Face
from facedetect.io.image_reader import ImageSource, iterate_frames, read_picture
from facedetect.io.image_writer import preserve_palette
from facedetect.tracking.boxes import get_center_box

_COVER_CANDIDATE_COUNT = 4  # nearest hidden faces that are tested for covering a doubtful box


class ImageRedactor:
    """Redacts one image file, a frame at a time.

    Args:
        style: How to redact a face.
        detector: Searches transparent layers. None hides only the given boxes.
        output_format: The Pillow format that the frames will be saved in; None for the input's.
        review_name: The file name for review tiles; None makes no tiles.

    Attributes:
        frame_faces: The faces of each frame so far, with those of its transparent layers.
        tiles: The review tiles of the frames so far.
    """

    def __init__(
        self,
        style: RedactionStyle,
        detector: Detector | None,
        output_format: str | None,
        review_name: str | None,
    ) -> None:
        self._style = style
        self._detector = detector
        self._output_format = output_format
        self._review_name = review_name
        self.frame_faces: list[list[Face]] = []
        self.tiles: list[ReviewTile] = []

    def redact_frames(
        self, source: ImageSource, frames: Sequence[FrameBoxes]
    ) -> Iterator[Image.Image]:
        """Yield each frame of `source` with its boxes in `frames` hidden, and gaps filled."""
        gap_boxes = find_gap_boxes(source, frames)
        for index, (frame, boxes) in enumerate(zip(iterate_frames(source), frames, strict=True)):
            image = read_picture(frame)
            faces = boxes.faces
            if self._detector:
                faces = include_transparent_faces(self._detector, image, faces)
            self.frame_faces.append(faces)
            hidden = faces + gap_boxes[index]
            if self._review_name:
                location: dict[str, Any] = {"file": self._review_name}
                if len(frames) > 1:
                    location["frame"] = index
                doubtful = _select_uncovered(boxes.doubtful, hidden, self._style)
                for kind, tile_faces in (HIDDEN, hidden), (DOUBTFUL, doubtful):
                    self.tiles += [
                        ReviewTile.from_image(kind, image, face, **location) for face in tile_faces
                    ]
            if (self._output_format or image.format) == "GIF":
                preserve_palette(image)
            clear_transparent_pixels(image)
            self._style.apply(image, hidden)
            yield image


def _select_uncovered(
    boxes: Sequence[Face], hidden: Sequence[Face], style: RedactionStyle
) -> list[Face]:
    """Return the `boxes` that the redaction of `hidden` leaves at least partly visible."""
    hidden_boxes = np.reshape([get_center_box(face) for face in hidden], (-1, 4))
    uncovered = []
    for box in boxes:
        offsets = (hidden_boxes[:, :2] - get_center_box(box)[:2]) / hidden_boxes[:, 2:]
        nearest_indices = np.argsort((offsets**2).sum(axis=1))[:_COVER_CANDIDATE_COUNT]
        if not any(style.covers(hidden[index], box) for index in nearest_indices):
            uncovered.append(box)
    return uncovered
