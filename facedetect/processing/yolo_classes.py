"""The class lists and data.yaml of a directory of YOLO labels that `--labels` writes."""

import os
from pathlib import Path

from facedetect.datasets.discovery import find_annotation_files
from facedetect.datasets.format_detection import detect_format
from facedetect.datasets.formats.yolo_config import (
    CLASS_LIST_NAME,
    CONFIG_NAME,
    Config,
    format_pose_config,
    get_class_names,
    is_generated_config,
    iterate_configs,
    iterate_nearby_configs,
)
from facedetect.errors import FacedetectError
from facedetect.io.output_transaction import OutputTransaction

_MAX_INDEX_DIGITS = 6  # bounds the length of a list that is filled up to the highest index


class YoloClasses:
    """Assigns a class its index, without changing the index of any existing class.

    Args:
        root: The directory of the labels.
        label: The name of the class.
        transaction: The run's outputs. With `overwrite`, a new class is appended to the lists.
        pose: Whether the user asked for key points.

    Attributes:
        pose: Whether rows need key points, because of `pose` or because other classes have them.

    Raises:
        FacedetectError: The class cannot be given an index safely.
    """

    def __init__(
        self, root: Path, label: str, transaction: OutputTransaction, *, pose: bool
    ) -> None:
        self._root = root
        self._label = label
        self._transaction = transaction
        self._indices: dict[Path, int] = {}
        configs = list(iterate_configs(root))
        # In a dataset, labels/train takes its classes from a file above it.
        if not configs and ("labels" in root.resolve().parts[-2:] or _find_label_file(root)):
            configs = list(iterate_nearby_configs(root))
        self._names = self._extend_names(root, configs, [])
        has_keypoints = any(config.get("kpt_shape") == ["5", "3"] for _, config in configs[:1])
        self.pose = pose or (has_keypoints and len(self._names) > 1)
        self._indices[root] = self._save_class_list(root, self._names)

    def get_index(self, directory: Path) -> int:
        """Return the class index in `directory`, and give it the class list that labelImg needs."""
        if directory not in self._indices:
            names = self._extend_names(directory, list(iterate_configs(directory)), self._names)
            self._indices[directory] = self._save_class_list(directory, names)
        return self._indices[directory]

    def save_config(self, image_directory: str | None) -> bool:
        """Write data.yaml if rows have key points, unless the existing one is the user's.

        Args:
            image_directory: The path from the root to the images, or None to omit the splits.

        Returns:
            False if a generated data.yaml differs and was kept, for lack of `overwrite`.
        """
        path = self._root / CONFIG_NAME
        exists = os.path.lexists(path)
        if not (is_generated_config(path) if exists else self.pose):
            return True
        data = format_pose_config(image_directory, self._names).encode()
        if exists and not self._transaction.overwrite:
            return path.read_bytes() == data
        self._transaction.write_bytes(path, data)
        return True

    def _extend_names(
        self, directory: Path, configs: list[tuple[Path, Config]], inherited_names: list[str]
    ) -> list[str]:
        """Return the class names for `directory`, including the new class."""
        name_lists = {path: names for path, config in configs if (names := _list_names(config))}
        if not name_lists:
            if not inherited_names and (label_path := _find_label_file(directory)):
                raise FacedetectError(
                    f"{label_path}: has classes without names; list them in "
                    f"{directory / CLASS_LIST_NAME}, including {self._label!r}"
                )
            return inherited_names or [self._label]

        path, names = next(iter(name_lists.items()))
        class_list_path = directory / CLASS_LIST_NAME
        if is_generated_config(path) and class_list_path in name_lists:
            path, names = class_list_path, name_lists[class_list_path]  # the one that users edit
        if self._label in names:
            return names
        is_own_config = path == directory / CONFIG_NAME and is_generated_config(path)
        is_extensible = is_own_config or path == class_list_path
        if not (is_extensible and self._transaction.overwrite):
            remedy = "--overwrite adds it" if is_extensible else "add it"
            raise FacedetectError(
                f"{path}: has no class {self._label!r}; {remedy}, or choose with --label: "
                + ", ".join(filter(None, names))
            )
        return inherited_names if _starts_with(inherited_names, names) else [*names, self._label]

    def _save_class_list(self, directory: Path, names: list[str]) -> int:
        """Create or extend classes.txt, and return the index of the class in `names`."""
        path = directory / CLASS_LIST_NAME
        existing_names = _list_names(dict(iterate_configs(directory)).get(path, {}))
        is_extension = len(names) > len(existing_names) and _starts_with(names, existing_names)
        if is_extension and (self._transaction.overwrite or not os.path.lexists(path)):
            self._transaction.write_bytes(path, "".join(f"{name}\n" for name in names).encode())
        return names.index(self._label)


def _list_names(config: Config) -> list[str]:
    """Return the class names by index, with "" for an unused index, and none at the end."""
    names = {
        int(index): name
        for index, name in get_class_names(config).items()
        if name and index.isdecimal() and len(index) <= _MAX_INDEX_DIGITS
    }
    return [names.get(index, "") for index in range(max(names, default=-1) + 1)]


def _starts_with(names: list[str], prefix: list[str]) -> bool:
    return names[: len(prefix)] == prefix


def _find_label_file(directory: Path) -> Path | None:
    """Return a file with YOLO rows in or below `directory` that has no class list beside it."""
    text_paths = (path for path in find_annotation_files(directory) if path.suffix == ".txt")
    unlisted_paths = (path for path in text_paths if not path.with_name(CLASS_LIST_NAME).exists())
    return next((path for path in unlisted_paths if detect_format(path) == "yolo"), None)
