"""Images with boxes, read from and written to the annotation formats in common use."""

from facedetect.datasets.annotation import Photo, is_held_out
from facedetect.datasets.reader import has_annotations, read_photos

__all__ = ["Photo", "has_annotations", "is_held_out", "read_photos"]
