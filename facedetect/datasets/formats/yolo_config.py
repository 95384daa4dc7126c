"""YOLO's data.yaml and class lists. A class list is read as a data.yaml that has only `names`."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from facedetect.datasets.annotation import PROVENANCE_NOTE
from facedetect.datasets.discovery import find_annotation_files
from facedetect.datasets.image_lookup import read_images_link, replace_path_component
from facedetect.datasets.text_parsing import read_rows, read_text
from facedetect.errors import FacedetectError
from facedetect.geometry import LANDMARK_COUNT, LANDMARK_NAMES, MIRRORED_LANDMARK_ORDER

type Config = dict[str, Any]

CLASS_LIST_NAME = "classes.txt"
CONFIG_NAME = "data.yaml"
# In order of priority. The class lists are those of labelImg, Darknet and Roboflow.
_CONFIG_PATTERNS = ("data*.y*ml", CLASS_LIST_NAME, "*.names", "_darknet.labels", "*.y*ml")
_GENERATED_HEADER = f"# {PROVENANCE_NOTE}\n"


def is_yaml(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


def read_config(path: Path) -> Config:
    """Return the content of a YAML file, with every scalar as a string."""
    try:
        # This loader makes only strings, lists and mappings, so a class named `no` is not False.
        config = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise FacedetectError(f"{path}: not YAML: {' '.join(str(error).split())}") from error
    return config if isinstance(config, dict) else {}


def iterate_configs(directory: Path) -> Iterator[tuple[Path, Config]]:
    """Yield the path and content of each file in `directory` that describes the classes."""
    for pattern in _CONFIG_PATTERNS:
        for path in sorted(filter(Path.is_file, directory.glob(pattern))):
            lines = read_text(path).splitlines()
            if not is_yaml(path):
                yield path, {"names": lines}
            # Other programs' YAML is not parsed, so that its errors cannot stop the run.
            elif any(line.startswith(("names", "kpt_shape")) for line in lines):
                yield path, read_config(path)


def iterate_nearby_configs(label_directory: Path) -> Iterator[tuple[Path, Config]]:
    """Yield the configurations in `label_directory` and two levels above it, nearest first."""
    label_directory = Path(os.path.abspath(label_directory))
    for directory in (label_directory, *label_directory.parents[:2]):
        yield from iterate_configs(directory)


def find_config(label_directory: Path, dataset_path: Path) -> Config:
    """Return `dataset_path`'s content if it is a data.yaml, or else the nearest configuration."""
    if is_yaml(dataset_path) and dataset_path.is_file():
        return read_config(dataset_path)
    merged: Config = {}
    for path, config in iterate_nearby_configs(label_directory):
        merged = config | merged
        if is_yaml(path):  # a class list does not describe key points, so the search continues
            break
    return merged


def get_class_names(config: Config) -> dict[str, str]:
    """Return the name of each class index, which is a string."""
    names = config.get("names")
    if not isinstance(names, list | dict):
        return {}
    pairs = names.items() if isinstance(names, dict) else enumerate(names)
    return {str(index): str(name).strip() for index, name in pairs}


def find_label_files(config_path: Path) -> list[Path]:
    """Return the label files of every split in a data.yaml, or else the files below it."""
    config, directory = read_config(config_path), config_path.parent
    if read_images_link(directory):  # written by --labels, among the labels
        return list(find_annotation_files(directory))
    root = str(config.get("path", "")).replace("\\", "/")
    roots = [directory / root, directory, directory / ".." / root, directory / "datasets" / root]
    paths: list[Path] = []
    for split in ("train", "val", "test"):
        entries = config.get(split, [])
        for entry in entries if isinstance(entries, list) else [entries]:
            if split_path := _resolve_path(str(entry), roots):  # users download only some splits
                paths += _find_split_label_files(split_path, roots)
    existing_paths = [path for path in dict.fromkeys(paths) if path.is_file()]
    return existing_paths or list(find_annotation_files(directory))


def get_ultralytics_label_path(image_path: Path) -> Path:
    """Return the only path where Ultralytics looks for labels. `image_path` is absolute."""
    parts = list(image_path.parent.parts)
    if "images" in parts:
        parts[len(parts) - 1 - parts[::-1].index("images")] = "labels"
    return Path(*parts, image_path.stem + ".txt")


def format_pose_config(image_directory: str | None, class_names: Sequence[str]) -> str:
    """Return the text of a data.yaml for rows with five key points.

    Args:
        image_directory: The path from the file to the images, or None to omit `train` and `val`.
        class_names: The name of each class index.
    """
    config: Config = {"train": image_directory, "val": image_directory} if image_directory else {}
    config |= {
        "names": list(class_names),
        "kpt_shape": [LANDMARK_COUNT, 3],
        "flip_idx": MIRRORED_LANDMARK_ORDER.tolist(),
        "kpt_names": {index: list(LANDMARK_NAMES) for index in range(len(class_names))},
    }
    return _GENERATED_HEADER + yaml.safe_dump(config, sort_keys=False, default_flow_style=None)


def is_generated_config(path: Path) -> bool:
    """Return whether `format_pose_config` wrote this file, and no user has added splits to it."""
    if path.name != CONFIG_NAME or not read_text(path).startswith(_GENERATED_HEADER):
        return False
    config = read_config(path)
    return config.get("train") == config.get("val") and not config.keys() & {"path", "test"}


def _find_split_label_files(split_path: Path, roots: list[Path]) -> Iterator[Path]:
    """`split_path` is a directory of images, or a text file that lists them."""
    if split_path.is_dir():
        for directory in _list_label_directories(split_path):
            yield from find_annotation_files(directory)
        return
    for row in read_rows(split_path):
        if image_path := _resolve_path(row.text, [split_path.parent, *roots]):
            for directory in _list_label_directories(image_path.parent):
                yield directory / f"{image_path.stem}.txt"


def _resolve_path(stated_path: str, roots: list[Path]) -> Path | None:
    """Drop leading directories one by one: Roboflow adds `../`, and users their home directory."""
    parts = Path(stated_path.replace("\\", "/")).parts
    tails = [parts[start:] for start in range(len(parts))]
    if len(tails) > 1 and tails[-1] == ("images",):
        tails.pop()  # without the split's name, it could be any directory
    paths = (root.joinpath(*tail) for tail in tails for root in roots)
    return next(filter(os.path.exists, paths), None)


def _list_label_directories(image_directory: Path) -> list[Path]:
    return [*replace_path_component(image_directory, "images", ["labels"]), image_directory]
