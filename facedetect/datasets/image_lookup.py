"""Finding the image files that annotations refer to."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from facedetect.datasets.text_parsing import read_text
from facedetect.io.image_formats import has_image_suffix

ANNOTATION_SUFFIXES = {".txt", ".dat", ".info", ".lst", ".xml", ".json", ".jsonl", ".ndjson"}
ANNOTATION_SUFFIXES |= {".csv", ".tsv", ".odgt", ".pts"}  # recognized only to be refused
# In a directory that `--labels` wrote: the relative path to the image tree that it mirrors.
IMAGES_LINK_NAME = ".facedetect-images"

# Files that labeling tools and training runs leave beside an image, with the same stem.
_SIDECAR_SUFFIXES = ANNOTATION_SUFFIXES | {".xmp", ".npy", ".cache"}
_FILE_TYPE_SUFFIX = re.compile(r"\.[a-z]\w{1,3}", re.I)  # not the ".2" of "take.2"


class ImageLocator:
    """Finds the images of one dataset, and caches what it reads from the file system.

    Args:
        dataset_path: The annotation file or directory that the user gave.
        image_directory: Where the images are, if not in the format's default directories.

    Attributes:
        ambiguous_matches: For each image that was chosen by its stem, another image with that stem.
        yolo_configs: The YOLO configuration of each label directory.
    """

    def __init__(self, dataset_path: Path, image_directory: Path | None = None) -> None:
        self.dataset_path = dataset_path
        self.image_directory = image_directory
        self.ambiguous_matches: dict[Path, Path] = {}
        self.yolo_configs: dict[Path, dict[str, Any]] = {}
        self._linked_directories: dict[Path, list[Path]] = {}
        self._files_by_stem: dict[Path, dict[str, list[Path]]] = {}

    def find_image(self, name: str, default_directories: Sequence[Path]) -> Path:
        """Return the path of the image `name`, or its expected path if it is missing.

        The suffix may be absent or different. Leading directories are dropped one by one, because
        lists often contain absolute paths from the computer on which they were made.
        """
        directories = [self.image_directory] if self.image_directory else default_directories
        return self._search_directories(name, directories)

    def find_for_label_file(
        self, label_path: Path, default_directories: Sequence[Path], stated_name: str = ""
    ) -> Path:
        """Return the image of a per-image label file, or its expected path if it is missing.

        The label file's own name takes priority over the `stated_name` inside it, because users
        rename a label file and its image together.
        """
        stated = PurePosixPath(stated_name.replace("\\", "/") or label_path.stem)
        if self.image_directory:
            stated = PurePosixPath(*(part for part in stated.parts if part != ".."))
        renamed = stated if stated.stem == label_path.stem else stated.parent / label_path.stem
        if self.image_directory:
            directories = [self._find_subdirectory(label_path.parent, self.image_directory)]
        elif stated_name and os.path.isfile(label_path.parent / renamed):
            return label_path.parent / renamed
        else:
            directories = [*self.find_linked_directories(label_path.parent), *default_directories]
        for name in dict.fromkeys(map(str, [renamed, label_path.stem, stated])):
            if os.path.isfile(path := self._search_directories(name, directories)):
                return path.with_name(label_path.stem) if _is_orphan(label_path, path) else path
        return self._search_directories(str(stated), directories)

    def find_linked_directories(self, label_directory: Path) -> list[Path]:
        """Return the image directory that an IMAGES_LINK_NAME file gives, in a list, or []."""
        if label_directory not in self._linked_directories:
            real_path = label_directory.resolve()
            links = ((root, read_images_link(root)) for root in (real_path, *real_path.parents))
            directories = [target / real_path.relative_to(root) for root, target in links if target]
            self._linked_directories[label_directory] = directories[:1]
        return self._linked_directories[label_directory]

    def _find_subdirectory(self, label_directory: Path, image_directory: Path) -> Path:
        """Return the subdirectory of `image_directory` that corresponds to `label_directory`."""
        root = self.dataset_path if self.dataset_path.is_dir() else self.dataset_path.parent
        is_inside = label_directory.is_relative_to(root)
        parts = label_directory.relative_to(root).parts if is_inside else ()
        tails = (parts[start:] for start in range(len(parts)) if ".." not in parts[start:])
        candidates = (image_directory.joinpath(*tail) for tail in tails)
        return next(filter(os.path.isdir, candidates), image_directory)

    def _search_directories(self, name: str, directories: Sequence[Path]) -> Path:
        stated = PurePosixPath(name.replace("\\", "/"))
        is_absolute = stated.is_absolute() or ":" in name[:2]
        for start in range(len(stated.parts) if is_absolute or self.image_directory else 1):
            for directory in directories:
                if path := self._match_file(directory.joinpath(*stated.parts[start:])):
                    return path
        paths = [directory / stated for directory in directories]
        return next((path for path in paths if os.path.isdir(path.parent)), paths[0])

    def _match_file(self, path: Path) -> Path | None:
        """Return `path` if it exists, or else a file whose name differs only in case or suffix."""
        if os.path.isfile(path):
            return path
        if path.parent not in self._files_by_stem:
            self._files_by_stem[path.parent] = _group_files_by_stem(path.parent)
        files_by_stem = self._files_by_stem[path.parent]
        name = normalize_name(path.name)
        matches = files_by_stem.get(name)
        if not matches and _FILE_TYPE_SUFFIX.fullmatch(path.suffix):
            matches = files_by_stem.get(normalize_name(path.stem))
        if not matches:
            return None
        matches = [match for match in matches if normalize_name(match.name) == name] or matches
        if len(matches) > 1 and has_image_suffix(matches[-2].name):
            self.ambiguous_matches[matches[-1]] = matches[-2]
        return matches[-1]


def read_images_link(directory: Path) -> Path | None:
    """Return the target of a directory's IMAGES_LINK_NAME file, if both exist."""
    if not os.path.isfile(directory / IMAGES_LINK_NAME):
        return None
    target = directory / read_text(directory / IMAGES_LINK_NAME).removesuffix("\n")
    return target.resolve() if os.path.isdir(target) else None


def replace_path_component(directory: Path, name: str, replacements: Sequence[str]) -> list[Path]:
    """Return `directory` with its last component `name` changed to each of `replacements`.

    The paths as written come first, and then those with symbolic links resolved. The list is
    empty if no component is `name`, in any case.
    """
    paths = []
    for parts in dict.fromkeys([Path(os.path.abspath(directory)).parts, directory.resolve().parts]):
        if indices := [index for index, part in enumerate(parts) if part.lower() == name]:
            head, tail = parts[: indices[-1]], parts[indices[-1] + 1 :]
            paths += [Path(*head, replacement, *tail) for replacement in replacements]
    return paths


def normalize_name(name: str) -> str:
    """Return a key for comparing file names: Windows ignores case, and macOS decomposes accents."""
    return unicodedata.normalize("NFC", name).casefold()


def _group_files_by_stem(directory: Path) -> dict[str, list[Path]]:
    """Images come last in each group, and so are preferred to a raw file or video of that stem."""
    names = sorted(os.listdir(directory)) if os.path.isdir(directory) else []
    files_by_stem = defaultdict(list)
    for name in sorted(names, key=has_image_suffix):
        path = directory / name
        if path.suffix and path.suffix.lower() not in _SIDECAR_SUFFIXES:
            files_by_stem[normalize_name(path.stem)].append(path)
    return files_by_stem


def _is_orphan(label_path: Path, image_path: Path) -> bool:
    """Return whether a.png.txt outlived a.png, and matched an a.jpg that has its own labels."""
    stem = label_path.stem
    if not has_image_suffix(stem) or normalize_name(stem) == normalize_name(image_path.name):
        return False
    siblings = (name + label_path.suffix for name in (image_path.name, image_path.stem))
    return any(
        name != label_path.name and os.path.isfile(label_path.parent / name) for name in siblings
    )
