"""Reading the files that training is given, and choosing which of them to hold out."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from facedetect.datasets import Photo, is_held_out
from facedetect.datasets.image_lookup import ANNOTATION_SUFFIXES, ImageLocator
from facedetect.datasets.text_parsing import read_rows
from facedetect.errors import FacedetectError
from facedetect.io.discovery import find_images
from facedetect.io.image_reader import ImagePlanes, read_planes
from facedetect.io.paths import StrPath
from facedetect.jit.threads import map_on_threads

_MIN_HELD_OUT_BY_NAME = 50  # files; with fewer, the split is by position instead
_HELD_OUT_INTERVAL = 5


class SourceFile(NamedTuple):
    """A decoded image file. `annotation` is None for a crop or a background image."""

    path: str
    planes: ImagePlanes
    annotation: Photo | None
    is_held_out: bool = False


def list_unique_paths(paths: StrPath | Iterable[StrPath] | None) -> list[StrPath]:
    """Return one path, several or none as a list without duplicates. Each must exist."""
    paths = [paths] if isinstance(paths, str | os.PathLike) else list(paths or ())
    for path in paths:
        if not os.path.exists(path):
            raise FacedetectError(f"{path}: no such file or directory")
    return list({os.path.realpath(path): path for path in paths}.values())


def find_negative_images(source: StrPath) -> Iterator[str]:
    """Return the image paths in a directory, or in a list file such as OpenCV's bg.txt."""
    list_path = Path(source)
    if list_path.is_dir() or list_path.suffix.lower() not in ANNOTATION_SUFFIXES:
        return find_images(source)
    rows = [row for row in read_rows(list_path) if not row.text.startswith("#")]
    if not rows:
        raise FacedetectError(f"{list_path}: lists no image")
    # OpenCV versions differ on whether a path is relative to the list or to the working directory.
    directories = [list_path.parent, Path(), list_path.parent / ".."]
    locator = ImageLocator(list_path)
    paths = [locator.find_image(row.text.strip('"'), directories) for row in rows]
    if not any(map(os.path.isfile, paths)):
        raise rows[0].make_error("the path of an image that exists")
    return map(str, dict.fromkeys(paths))


def read_source_files(
    source: StrPath,
    entries: Iterable[str | Photo],
    get_reduction: Callable[[Photo | None, int, int], float],
    held_out_fraction: float,
    threads: int,
    warn: Callable[[str], None],
) -> list[SourceFile]:
    """Decode the images of one source, and mark about `held_out_fraction` of them as held out.

    Args:
        source: The directory or list that `entries` come from, for error messages.
        entries: The path or the annotation of each image.
        get_reduction: Maps an annotation, a width and a height to the maximum downscaling factor.
        held_out_fraction: The fraction to hold out, unless the source is small.
        threads: The number of threads that decode.
        warn: Called with a message for each unreadable image, which is skipped.
    """

    def read_file(entry: str | Photo) -> SourceFile | FacedetectError:
        annotation = entry if isinstance(entry, Photo) else None
        path = str(annotation.path if annotation else entry)
        try:
            planes = read_planes(path, reduction=partial(get_reduction, annotation), color=True)
        except FacedetectError as error:
            return error
        return SourceFile(path, planes, annotation)

    files = []
    for result in map_on_threads(read_file, entries, threads):
        if isinstance(result, SourceFile):
            files.append(result)
        else:
            warn(f"skipped {result}")
    if not files:
        raise FacedetectError(f"{source}: contains no readable image")
    flags = _choose_held_out(files, held_out_fraction)
    return [file._replace(is_held_out=flag) for file, flag in zip(files, flags, strict=True)]


def check_classes_disjoint(positives: list[SourceFile], negatives: list[SourceFile]) -> None:
    """Raise FacedetectError if a file with an object has the same bytes as a negative."""
    negative_sizes = {(file.planes.width, file.planes.height) for file in negatives}
    candidates = [
        file
        for file in positives
        if (file.planes.width, file.planes.height) in negative_sizes
        and (file.annotation is None or len(file.annotation.boxes))
    ]
    if not candidates:
        return
    negative_paths = {_hash_file(file.path): file.path for file in negatives}
    for file in candidates:
        if duplicate_path := negative_paths.get(_hash_file(file.path)):
            raise FacedetectError(f"{file.path} and {duplicate_path} are the same file; remove one")


def _hash_file(path: str) -> bytes:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _choose_held_out(files: list[SourceFile], fraction: float) -> list[bool]:
    """Split by a hash of the name, or by position if the hash selects too few or too many."""
    flags = [is_held_out(file.path, fraction) for file in files]
    if _MIN_HELD_OUT_BY_NAME <= sum(flags) <= len(files) / 4:
        return flags
    if len(files) == 1:
        return [False]
    first_index = min(_HELD_OUT_INTERVAL, len(files)) - 1
    return [index % _HELD_OUT_INTERVAL == first_index for index in range(len(files))]
