"""`--labels`: saving a run's detections as label files, without losing a user's corrections."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path, PureWindowsPath

from facedetect.datasets.annotation import LabeledImage
from facedetect.datasets.formats import coco, labelme, voc, yolo
from facedetect.datasets.formats.yolo_config import (
    CLASS_LIST_NAME,
    CONFIG_NAME,
    get_ultralytics_label_path,
)
from facedetect.datasets.image_lookup import IMAGES_LINK_NAME, normalize_name, read_images_link
from facedetect.datasets.text_parsing import read_text
from facedetect.detection.result import Result
from facedetect.errors import FacedetectError
from facedetect.io.image_formats import has_image_suffix
from facedetect.io.output_transaction import OutputTransaction
from facedetect.model.serialization import SHIPPED_MODELS
from facedetect.processing.output_paths import find_common_directory, get_relative_path
from facedetect.processing.yolo_classes import YoloClasses

COCO_FILE_NAME = "annotations.json"
_SUFFIXES = {"labelme": ".json", "voc": ".xml", "yolo": ".txt"}
_CACHED_DIRECTORY_COUNT = 16


def get_default_label(model: str | None, *, has_landmarks: bool) -> str:
    """Return the class name for a model: "face" if it is known to find faces, else its stem."""
    name = re.sub("^(haar|lbp)cascade_", "", Path(model or "default").stem)
    finds_faces = has_landmarks or not model or model in SHIPPED_MODELS
    return "face" if finds_faces or name.startswith(("frontalface", "profileface")) else name


class LabelExporter:
    """Saves the results of one run as labels of one class.

    Without `transaction.overwrite`, a label file that differs is kept and counted. With it, only
    the boxes of this class are replaced.

    Args:
        directory: Where to save the labels. It mirrors the tree of images, or contains it.
        inputs: The image files and directories of the run.
        format: "labelme", "voc", "yolo" or "coco".
        label: The name of the class.
        transaction: The run's outputs. Call `finish` before it ends.
        pose: Whether to add key points to YOLO's rows.

    Raises:
        FacedetectError: The existing content of `directory` conflicts with this run.
    """

    def __init__(
        self,
        directory: str,
        inputs: Sequence[str],
        format: str,
        label: str,
        transaction: OutputTransaction,
        *,
        pose: bool = False,
    ) -> None:
        self._directory = Path(directory)
        self._format = format
        self._label = label
        self._transaction = transaction
        self._input_root = find_common_directory(inputs)
        self._image_root = self._find_image_root()
        self._count_stems = lru_cache(_CACHED_DIRECTORY_COUNT)(_count_image_stems)
        self._coco_images: list[LabeledImage] = []
        self._image_count = self._saved_count = self._kept_count = 0
        # The first image whose labels labeling tools, or Ultralytics, will not find.
        self._image_with_shared_stem: Path | None = None
        self._image_unusable_by_ultralytics: Path | None = None

        link_path = self._directory / IMAGES_LINK_NAME
        is_mirror = self._image_root != self._directory.resolve()
        self._needs_link = is_mirror and not read_images_link(self._directory)
        if self._needs_link:
            transaction.check_path(link_path)
        if format == "coco":
            transaction.check_path(self._directory / COCO_FILE_NAME)
        _create_directory(self._directory)
        self._classes = (
            YoloClasses(self._directory, label, transaction, pose=pose)
            if format == "yolo"
            else None
        )

    def add(self, result: Result) -> None:
        """Save the labels of an image's first page or frame, which is what labeling tools show."""
        assert result.file
        input_root = Path(self._input_root).resolve()
        image_path = input_root / get_relative_path(self._input_root, result.file)
        relative_path = image_path.relative_to(self._image_root)
        image = LabeledImage(
            relative_path.as_posix(), result.width, result.height, result.frames[0]
        )
        if self._needs_link:
            link_text = _get_portable_path(self._image_root, self._directory) + "\n"
            self._transaction.write_bytes(
                self._directory / IMAGES_LINK_NAME, os.fsencode(link_text)
            )
            self._needs_link = False
        self._image_count += 1
        if self._format == "coco":
            self._coco_images.append(image)
        elif self._save_labels(image, image_path, self._directory / relative_path.parent):
            self._saved_count += 1
        else:
            self._kept_count += 1

    def finish(self) -> list[str]:
        """Save the files that describe all images, and return the lines of a summary."""
        if not self._image_count:
            return []
        if self._coco_images:
            path = self._directory / COCO_FILE_NAME
            text = coco.format_coco(self._coco_images, self._label, _read_existing_text(path))
            self._transaction.write_bytes(path, text.encode())
            self._saved_count = len(self._coco_images)
        lines = [
            f"{self._directory}: model-labelled {self._saved_count} of {self._image_count} "
            f"images, with the class {self._label!r}"
        ]
        if self._kept_count:
            lines.append(
                f"kept the existing labels of {self._kept_count}, which differ; --overwrite "
                f"replaces their boxes of the class {self._label!r}"
            )
        if self._image_with_shared_stem:
            lines.append(
                f"{_get_portable_path(self._image_with_shared_stem, Path())}: labelling tools will "
                "not find labels under a name that two files would share; rename this image and "
                "any like it"
            )
        if self._classes:
            lines += self._save_yolo_config(self._classes)
        return lines

    def _find_image_root(self) -> Path:
        """Return the mirrored directory: that of earlier runs if any, so that runs add up."""
        input_root, directory = Path(self._input_root).resolve(), self._directory.resolve()
        if not (linked_root := read_images_link(directory)):
            return directory if input_root.is_relative_to(directory) else input_root
        if not input_root.is_relative_to(linked_root):
            raise FacedetectError(
                f"{self._directory}: holds the labels of {linked_root}; choose another directory"
            )
        return linked_root

    def _save_labels(self, image: LabeledImage, image_path: Path, directory: Path) -> bool:
        """Write one label file. Return False if an existing file differs and is kept."""
        _create_directory(directory)
        path, previous_path = self._choose_paths(image_path, directory)
        existing_text = _read_existing_text(previous_path)
        is_protected = os.path.lexists(previous_path) and not self._transaction.overwrite
        if is_protected:
            path = previous_path
        needs_check = self._classes and not self._image_unusable_by_ultralytics
        if (
            needs_check
            and get_ultralytics_label_path(image_path) != directory.resolve() / path.name
        ):
            self._image_unusable_by_ultralytics = image_path
        data = self._format_labels(image, image_path, directory, existing_text).encode()
        if path.is_file() and path.read_bytes() == data:
            return True
        # An empty file is kept too: in YOLO it is what remains when a user deletes a false box.
        if is_protected and not self._transaction.is_input(path):
            return False
        self._transaction.write_bytes(path, data)
        if previous_path != path:
            self._transaction.delete(previous_path)
        return True

    def _format_labels(
        self, image: LabeledImage, image_path: Path, directory: Path, existing_text: str
    ) -> str:
        if self._classes:
            class_index = self._classes.get_index(directory)
            return yolo.format_yolo(image, class_index, existing_text, pose=self._classes.pose)
        if self._format == "voc":
            return voc.format_voc(image, self._label, existing_text)
        image = image._replace(name=_get_portable_path(image_path, directory))
        return labelme.format_labelme(image, self._label, existing_text)

    def _choose_paths(self, image_path: Path, directory: Path) -> tuple[Path, Path]:
        """Return the path for an image's labels, and the path that they have had until now.

        Tools look for a.txt. If a.jpg and a.png share a directory, their labels are a.jpg.txt and
        a.png.txt instead. Either can have been the case in an earlier run.
        """
        suffix = _SUFFIXES[self._format]
        short_path = directory / (image_path.stem + suffix)
        long_path = directory / (image_path.name + suffix)
        is_reserved = normalize_name(short_path.name) == CLASS_LIST_NAME
        stem_count = self._count_stems(image_path.parent)[normalize_name(image_path.stem)]
        is_shared = stem_count > (1 if has_image_suffix(image_path.name) else 0)
        if not (is_reserved or is_shared):
            has_long_name = long_path.exists() and not short_path.exists()
            return short_path, long_path if has_long_name else short_path

        self._image_with_shared_stem = self._image_with_shared_stem or image_path
        if is_reserved or long_path.exists() or not short_path.exists():
            return long_path, long_path
        return long_path, short_path if self._may_belong_to(short_path, image_path) else long_path

    def _may_belong_to(self, label_path: Path, image_path: Path) -> bool:
        """Return whether a label file with a shared stem is to be treated as `image_path`'s."""
        text = _read_existing_text(label_path)
        if not self._classes:
            module = voc if self._format == "voc" else labelme
            return PureWindowsPath(module.parse_image_name(text)).name == image_path.name
        # A YOLO file does not name its image, so other classes cannot be moved to the right one.
        class_index = self._classes.get_index(label_path.parent)
        if self._transaction.overwrite and yolo.select_other_class_rows(text, class_index):
            raise FacedetectError(
                f"{label_path}: may be for several images; rename all but the one that it is for"
            )
        return True

    def _save_yolo_config(self, classes: YoloClasses) -> list[str]:
        """Save data.yaml, and return the summary lines about it."""
        path = self._directory / CONFIG_NAME
        unusable_image = self._image_unusable_by_ultralytics
        # Ultralytics trains on an image whose labels it cannot find as if it were a background.
        images = None if unusable_image else _get_portable_path(self._image_root, self._directory)
        lines = []
        if not classes.save_config(images):
            lines.append(f"kept {path}, which differs; --overwrite replaces it")
        if unusable_image and classes.pose:
            expected_path = get_ultralytics_label_path(unusable_image)
            lines.append(
                "Ultralytics cannot train on these labels: for "
                f"{_get_portable_path(unusable_image, Path())} it reads only "
                f"{_get_portable_path(expected_path, Path())}; choose --labels to match"
            )
        return lines


def _create_directory(directory: Path) -> None:
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FacedetectError(f"{directory}: cannot create directory: {error.strerror}") from error


def _read_existing_text(path: Path) -> str:
    return read_text(path) if path.is_file() else ""


def _count_image_stems(directory: Path) -> Counter[str]:
    with suppress(OSError):
        names = filter(has_image_suffix, os.listdir(directory))
        return Counter(normalize_name(Path(name).stem) for name in names)
    return Counter()


def _get_portable_path(path: Path, start: Path) -> str:
    """Return `path` relative to `start`, so that images and labels can be moved together."""
    with suppress(ValueError):  # on another Windows drive
        path = Path(os.path.relpath(path, start.resolve()))
    return path.as_posix()
