"""Reading a dataset: finding its files, merging its entries and selecting classes."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from facedetect.datasets.annotation import ImageAnnotation, Photo
from facedetect.datasets.coordinates import is_box_subset, map_to_image, read_image_shape
from facedetect.datasets.discovery import find_annotation_files, find_nearby_annotation_files
from facedetect.datasets.format_detection import (
    ALL_CLASSES,
    ANNOTATION_FORMATS,
    CROPS_FORMAT,
    EMPTY,
    AnnotationFiles,
    detect_format,
    has_any_image,
    is_empty_label_file,
)
from facedetect.datasets.formats import yolo_config
from facedetect.datasets.image_lookup import ImageLocator
from facedetect.errors import FacedetectError
from facedetect.io.paths import StrPath

_MAX_LISTED_CLASSES = 30


class Dataset(NamedTuple):
    """A dataset's files, and the entries of its first format.

    Attributes:
        files: The annotation files.
        annotations: The entries in `files.formats[0]`.
        image_directory: If not None, only the images in or below this directory belong to it.
    """

    files: AnnotationFiles
    annotations: list[ImageAnnotation]
    image_directory: Path | None = None

    def read_format(self, format: str) -> list[ImageAnnotation]:
        """Return the entries in one of `files.formats`."""
        if format == self.files.formats[0]:
            return self.annotations
        return _select_in_directory(self.files.read_format(format), self.image_directory)


def has_annotations(
    path: StrPath, *, labels: Collection[str] | None = None, format: str | None = None
) -> bool:
    """Return whether `path` is for `read_photos` to read or refuse, and not a directory of crops.

    The arguments are those of `read_photos`.
    """
    if labels or format:
        return bool(labels) or format != CROPS_FORMAT
    path = Path(path)
    locator = ImageLocator(path)
    for candidate in _find_candidate_files(path):
        detected = detect_format(candidate)
        if detected and (detected != EMPTY or is_empty_label_file(candidate, locator)):
            return True
    return _open_nearby_dataset(path) is not None


def read_photos(
    path: StrPath,
    *,
    images: StrPath | None = None,
    labels: Collection[str] | None = None,
    format: str | None = None,
) -> list[Photo]:
    """Return the images and boxes of a dataset. See docs/annotation-formats.md.

    Args:
        path: An annotation file, a directory that contains some, or the directory of the images.
        images: The directory of the images, if they are not where the format keeps them.
        labels: The classes to keep. Required if the dataset has several.
        format: A key of ANNOTATION_FORMATS. By default it is detected from the files.

    Returns:
        One Photo for each image. A missing image is included, so that reading it reports it.

    Raises:
        FacedetectError: The files are damaged, disagree with each other or with an image's size,
            or refer to no existing image.
    """
    dataset = open_dataset(path, images=images, labels=labels, format=format)
    annotations = _map_all_to_images(dataset.annotations)
    photos_by_path = {
        image_path: merge_photos([annotation.photo for annotation in group])
        for image_path, group in group_by_image(annotations).items()
    }
    _check_other_formats(dataset, photos_by_path)
    return _select_classes(list(photos_by_path.values()), labels, Path(path))


def open_dataset(
    path: StrPath,
    *,
    images: StrPath | None = None,
    labels: Collection[str] | None = None,
    format: str | None = None,
) -> Dataset:
    """Find a dataset's files and read its first format. See `read_photos` for the arguments."""
    path = Path(path)
    format_names = ", ".join(ANNOTATION_FORMATS)
    if format == CROPS_FORMAT:
        raise FacedetectError(f"{path}: crops have no boxes, and no classes for --label to select")
    if format and format not in ANNOTATION_FORMATS:
        raise FacedetectError(f"no format {format!r}; choose from {format_names} or {CROPS_FORMAT}")
    if not path.exists():
        raise FacedetectError(f"{path}: No such file or directory")
    locator = ImageLocator(path, Path(images) if images else None)
    dataset = _read_dataset(_find_candidate_files(path), format, locator)
    dataset = dataset or _open_nearby_dataset(path, format)
    if not dataset:
        expected = f"the format ({format})" if format else f"a known format ({format_names})"
        consequence = ", so --label has nothing to select" if labels else ""
        raise FacedetectError(f"{path}: no boxes in {expected}{consequence}")
    if not has_any_image(dataset.annotations):
        raise FacedetectError(
            f"{path}: none of its images was found (the first should be "
            f"{dataset.annotations[0].photo.path}); give their directory with --images"
        )
    return dataset


def group_by_image(annotations: Iterable[ImageAnnotation]) -> dict[str, list[ImageAnnotation]]:
    """Return the entries of each image, keyed by its absolute path."""
    groups = defaultdict(list)
    for annotation in annotations:
        groups[os.path.abspath(annotation.photo.path)].append(annotation)
    return groups


def merge_photos(photos: Sequence[Photo]) -> Photo:
    """Return the boxes with an area from one image's entries, which are in one format.

    If entries were not merged, the boxes of each would be mined as the background of the others.
    """
    merged = photos[0]
    if len(photos) > 1:
        merged = Photo(
            merged.path,
            np.concatenate([photo.boxes for photo in photos]),
            np.concatenate([photo.ignored for photo in photos]),
            {key: np.concatenate([p.attributes[key] for p in photos]) for key in merged.attributes},
        )
        # COCO lists a box among the instances, and again with its key points: keep the latter.
        lacks_landmarks = np.isnan(merged.attributes["landmarks"]).any(axis=(1, 2))
        labels = merged.attributes.get("label", np.zeros(len(merged.boxes)))
        unique_indices: dict[tuple, int] = {}
        for index in np.argsort(lacks_landmarks, kind="stable"):
            unique_indices.setdefault((labels[index], *merged.boxes[index]), index)
        merged = merged.select(np.array(sorted(unique_indices.values()), int))
    has_area = merged.boxes[:, 2:].min(axis=1) > 0
    return merged if has_area.all() else merged.select(has_area)


def have_same_objects(photo: Photo, other: Photo) -> bool:
    """Return whether each has the other's boxes, except ignored ones, which exports may omit."""
    return all(
        is_box_subset(first.boxes[~first.ignored], second.boxes)
        for first, second in ((photo, other), (other, photo))
    )


def _find_candidate_files(path: Path) -> Iterable[Path]:
    """Return the files that may contain the annotations of `path`."""
    if path.is_file():
        return yolo_config.find_label_files(path) if yolo_config.is_yaml(path) else [path]
    if split := re.fullmatch("WIDER_(train|val)", path.resolve().name):
        lists = (path / "../wider_face_split").glob(f"wider_face_{split[1]}_bbx_gt.txt")
        return [*lists, *find_annotation_files(path)]
    return find_annotation_files(path)


def _read_dataset(
    candidates: Iterable[Path], format: str | None, locator: ImageLocator
) -> Dataset | None:
    files = AnnotationFiles(candidates, format, locator)
    annotations = files.read_format(files.formats[0]) if files.formats else []
    return Dataset(files, annotations) if annotations else None


def _open_nearby_dataset(directory: Path, format: str | None = None) -> Dataset | None:
    """Read the labels of a directory of images, such as one split, from the files near it."""
    paths = find_nearby_annotation_files(directory) if directory.is_dir() else []
    if not format:  # `--json` output for a directory of crops does not make them a dataset
        paths = [path for path in paths if detect_format(path) != "jsonl"]
    dataset = _read_dataset(paths, format, ImageLocator(directory))
    if dataset and not has_any_image(dataset.annotations):
        dataset = _read_dataset(paths, format, ImageLocator(directory, directory))
    if not dataset:
        return None
    annotations = _select_in_directory(dataset.annotations, directory)
    if not annotations or (not format and all(map(_is_crop, annotations))):
        return None
    return Dataset(dataset.files, annotations, directory)


def _select_in_directory(
    annotations: list[ImageAnnotation], directory: Path | None
) -> list[ImageAnnotation]:
    """Keep the images in or below `directory`, as written or with symbolic links resolved."""
    if directory is None:
        return annotations
    return [
        annotation
        for annotation in annotations
        if any(
            Path(resolve(annotation.photo.path.parent)).is_relative_to(resolve(directory))
            for resolve in (os.path.abspath, os.path.realpath)
        )
    ]


def _is_crop(annotation: ImageAnnotation) -> bool:
    """OpenCV's users list their crops, each with one box around the whole image."""
    shape = read_image_shape(annotation.photo.path)
    if not shape:
        return True
    return annotation.photo.boxes.tolist() == [[0, 0, *(annotation.stated_size or shape.size)]]


def _map_all_to_images(annotations: list[ImageAnnotation]) -> list[ImageAnnotation]:
    mapped, errors = [], []
    for annotation in annotations:
        try:
            mapped.append(map_to_image(annotation))
        except FacedetectError as error:
            errors.append(error)
    if len(errors) > 1:
        raise FacedetectError(f"{errors[0]} ({len(errors)} images have this problem)")
    if errors:
        raise errors[0]
    return mapped


def _check_other_formats(dataset: Dataset, photos_by_path: dict[str, Photo]) -> None:
    """Raise FacedetectError if another format has other boxes: it may be the corrected one."""
    first_format, *other_formats = dataset.files.formats
    for format in other_formats:
        if format == "jsonl":  # probably the output of an earlier run
            continue
        groups = {}
        with suppress(FacedetectError):  # an unrelated file may match a format's signature
            groups = group_by_image(map(map_to_image, dataset.read_format(format)))
        for image_path, group in groups.items():
            other = merge_photos([annotation.photo for annotation in group])
            photo = photos_by_path.get(image_path) or other.select(np.zeros(0, int))
            if os.path.isfile(image_path) and not have_same_objects(photo, other):
                first_group = group_by_image(dataset.annotations).get(image_path)
                first_source = first_group[0].source_path if first_group else first_format
                raise FacedetectError(
                    f"{other.path}: has different boxes in {first_source} and in "
                    f"{group[0].source_path}; choose --format {first_format} or --format {format}"
                )


def _select_classes(photos: list[Photo], labels: Collection[str] | None, path: Path) -> list[Photo]:
    """Keep the boxes of some classes, each given by its label or by its YOLO class name."""
    if labels is ALL_CLASSES:
        return photos
    classes = sorted({pair for photo in photos for pair in _iterate_classes(photo)})
    descriptions = [f"{label} ({name})" if name else label for label, name in classes]
    choices = ", ".join(descriptions[:_MAX_LISTED_CLASSES])
    if len(descriptions) > _MAX_LISTED_CLASSES:
        choices += ", ..."
    if not labels:
        if len({name or label for label, name in classes}) > 1:
            raise FacedetectError(f"{path}: has several classes; choose with --label: {choices}")
        return photos
    selected: set[tuple[str, str]] = set()
    for requested in map(_normalize_label, [labels] if isinstance(labels, str) else labels):
        matches = [(label, name) for label, name in classes if label == requested]
        matches = matches or [(label, name) for label, name in classes if name == requested]
        if not matches:
            raise FacedetectError(f"{path}: has no class {requested!r}; it has {choices or 'none'}")
        selected.update(matches)
    return [
        photo.select(np.array([pair in selected for pair in _iterate_classes(photo)], bool))
        for photo in photos
    ]


def _iterate_classes(photo: Photo) -> Iterator[tuple[str, str]]:
    """Yield the label and the YOLO class name, or "", of each box."""
    labels = photo.attributes.get("label", np.empty(0)).tolist()
    names = photo.attributes.get("class_name", [""] * len(labels))
    return zip(map(_normalize_label, labels), map(_normalize_label, names), strict=True)


def _normalize_label(label: object) -> str:
    """Compose accents, so that labels that look the same are one class."""
    return unicodedata.normalize("NFC", str(label))
