"""Contact sheets of a detector's worst errors."""

from pathlib import Path

import numpy as np
from PIL import Image

from facedetect.evaluation.scoring import UNMATCHED_SCORE, Evaluation, ScoredBoxes
from facedetect.io.image_reader import composite_on_white, read_picture
from facedetect.visualization.contact_sheet import (
    THUMBNAILS_PER_SHEET,
    format_caption_line,
    make_contact_sheet,
    make_thumbnail,
)

_OUTLINE_COLOR = "#ff4040"


def make_false_positive_sheet(evaluation: Evaluation) -> Image.Image:
    """Return a sheet of the highest-scoring false detections, even those below `min_score`."""
    ranking = evaluation.rank_false_detections()
    return _make_sheet(evaluation.paths, evaluation.false_detections, ranking)


def make_miss_sheet(evaluation: Evaluation) -> Image.Image:
    """Return a sheet of the first objects of `Evaluation.rank_misses`."""
    return _make_sheet(evaluation.paths, evaluation.objects, evaluation.rank_misses())


def _make_sheet(paths: list[Path], scored_boxes: ScoredBoxes, ranking: np.ndarray) -> Image.Image:
    image_indices, boxes, scores = (array[ranking[:THUMBNAILS_PER_SHEET]] for array in scored_boxes)
    thumbnails_by_rank = {}
    for image_index in np.unique(image_indices):  # decodes each image once
        image = composite_on_white(read_picture(paths[image_index]))
        for rank in np.flatnonzero(image_indices == image_index).tolist():
            box = boxes[rank].tolist()
            thumbnails_by_rank[rank] = make_thumbnail(image, box, outline=_OUTLINE_COLOR)
    thumbnails = [thumbnails_by_rank[rank] for rank in range(len(boxes))]
    captions = [
        _format_caption(paths[image_index], box[3], score)
        for image_index, box, score in zip(image_indices, boxes, scores, strict=True)
    ]
    return make_contact_sheet(thumbnails, captions)


def _format_caption(path: Path, box_height: float, score: float) -> str:
    outcome = "not found" if score == UNMATCHED_SCORE else f"score {score:.3f}"
    return f"{outcome}, {box_height:.0f} px\n{format_caption_line(path.name)}"
