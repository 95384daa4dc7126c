"""The images and labels that an evaluation reads."""

import os
from collections.abc import Callable, Collection
from typing import NamedTuple

from facedetect.datasets import Photo, has_annotations, read_photos
from facedetect.errors import FacedetectError
from facedetect.io.discovery import find_images
from facedetect.io.paths import StrPath


class EvaluationDataset(NamedTuple):
    """Annotated images or positive crops, and negative images.

    Attributes:
        source: The path that the positives were read from, for error messages.
        annotations: The labels of each annotated image, by path. Empty for a dataset of crops.
        crop_paths: The images of one object each. Empty for an annotated dataset.
        negative_paths: The other images, which contain no object.
    """

    source: StrPath
    annotations: dict[str, Photo]
    crop_paths: list[str]
    negative_paths: list[str]

    @property
    def image_paths(self) -> list[str]:
        return [*self.annotations, *self.crop_paths, *self.negative_paths]


def load_dataset(
    positives: StrPath,
    negatives: StrPath | None = None,
    *,
    images: StrPath | None = None,
    labels: Collection[str] | None = None,
    format: str | None = None,
    on_unsupported: Callable[[str, str], None] | None = None,
) -> EvaluationDataset:
    """Read the labels and list the images, without decoding any.

    `on_unsupported` is passed to `find_images`. The other arguments are those of `evaluate`.

    Raises:
        FacedetectError: The labels are invalid, a directory has no images, crops have no
            negatives, or an image is both a positive and a negative.
    """
    negative_paths = [] if negatives is None else _list_images(negatives, on_unsupported)
    if os.path.isdir(positives) and not has_annotations(positives, labels=labels, format=format):
        annotations = {}
        crop_paths = positive_paths = _list_images(positives, on_unsupported)
        if not negative_paths:
            raise FacedetectError(
                f"{positives}: no boxes in a known format; if it contains crops, also give a "
                "directory of images without the object"
            )
    else:
        annotations = {
            os.fspath(annotation.path): annotation
            for annotation in read_photos(positives, images=images, labels=labels, format=format)
        }
        crop_paths = []
        positive_paths = [path for path in annotations if not annotations[path].ignored.all()]

    resolved_negatives = set(map(os.path.realpath, negative_paths))
    if conflicts := resolved_negatives & set(map(os.path.realpath, positive_paths)):
        raise FacedetectError(f"{min(conflicts)}: is among both the positives and the negatives")
    if annotations and negative_paths:
        # An annotated image without objects may also be a negative. It is scored once.
        annotated_paths = set(map(os.path.realpath, annotations))
        negative_paths = [
            path for path in negative_paths if os.path.realpath(path) not in annotated_paths
        ]
    return EvaluationDataset(positives, annotations, crop_paths, negative_paths)


def _list_images(
    directory: StrPath, on_unsupported: Callable[[str, str], None] | None
) -> list[str]:
    if not os.path.isdir(directory):
        raise FacedetectError(f"{directory}: no such directory")
    if not (paths := list(find_images(directory, on_unsupported=on_unsupported))):
        raise FacedetectError(f"{directory}: no images in this directory")
    return paths
