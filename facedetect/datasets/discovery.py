"""Finding the files that may contain annotations."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from facedetect.datasets.image_lookup import ANNOTATION_SUFFIXES, normalize_name
from facedetect.datasets.text_parsing import read_text
from facedetect.io.discovery import find_images

_IMAGE_DIRECTORY_NAME = re.compile("images|jpegimages|originalpics|wider_train|wider_val", re.I)
_LABEL_FILE_NAME = re.compile("label|annot|box|(?<![a-z])gt(?![a-z])", re.I)
_LABEL_DIRECTORY_NAME = re.compile("ann|annotations?|labels?|wider_face_split|fddb-folds", re.I)
_SAMPLED_NAME_COUNT = 20
_MIN_DISTINCTIVE_STEM_LENGTH = 7


def find_annotation_files(root: Path, *, recursive: bool = True) -> Iterator[Path]:
    """Yield the files in or below `root` that have one of ANNOTATION_SUFFIXES, by name."""
    visited = set()
    for directory, subdirectories, names in os.walk(root, followlinks=True):
        if (real_path := os.path.realpath(directory)) in visited:
            subdirectories.clear()
            continue
        visited.add(real_path)
        subdirectories[:] = sorted(
            name for name in subdirectories if recursive and not name.startswith((".", "__MACOSX"))
        )
        for name in sorted(names):
            has_suffix = os.path.splitext(name)[1].lower() in ANNOTATION_SUFFIXES
            if has_suffix and name[0] != "." and os.path.isfile(os.path.join(directory, name)):
                yield Path(directory, name)


def find_nearby_annotation_files(image_directory: Path) -> list[Path]:
    """Return the files near `image_directory` that are named after its images or mention them."""
    image_directory = Path(os.path.abspath(image_directory))
    # The dataset's root is above the directory, or above the `images` of which it is a split.
    roots = [image_directory.parent] + [
        ancestor.parent
        for ancestor in image_directory.parents[:2]
        if _IMAGE_DIRECTORY_NAME.fullmatch(ancestor.name)
    ]
    candidates: list[Path] = []
    for root in roots:
        candidates += find_annotation_files(root, recursive=False)
        split_parts = image_directory.relative_to(root).parts[1:]
        for directory in sorted(root.glob("*/")):
            if _LABEL_DIRECTORY_NAME.fullmatch(directory.name):
                split = directory.joinpath(*split_parts)
                candidates += find_annotation_files(split if split.is_dir() else directory)

    images = [Path(path) for path in find_images(image_directory)]
    stems = {normalize_name(image.stem) for image in images}
    # Some lists omit the suffix, but a short stem could be any number or word.
    names = {
        image.stem if len(image.stem) >= _MIN_DISTINCTIVE_STEM_LENGTH else image.name
        for image in images[:: len(images) // _SAMPLED_NAME_COUNT + 1]
    }
    names |= {json.dumps(name)[1:-1] for name in names}

    def refers_to_images(path: Path) -> bool:
        if normalize_name(path.stem) in stems:
            return True
        text = read_text(path)
        return any(name in text for name in names)

    return [path for path in candidates if os.access(path, os.R_OK) and refers_to_images(path)]


def has_label_file_name(path: Path) -> bool:
    """Return whether the name of a file or of its directory suggests that it holds labels."""
    return bool(
        _LABEL_FILE_NAME.search(path.stem) or _LABEL_DIRECTORY_NAME.fullmatch(path.parent.name)
    )
