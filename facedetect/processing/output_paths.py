"""The mapping from input paths to output paths."""

import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from facedetect.errors import FacedetectError
from facedetect.io.discovery import find_images
from facedetect.io.image_formats import get_format_from_suffix, has_image_suffix
from facedetect.io.paths import create_directory, is_inside_directory, is_same_directory

STDIN = STDOUT = "-"
_MARKER_NAME = ".facedetect-output"  # marks an output directory inside an input directory
_CROP_NAME_PATTERN = re.compile(r"(.+)-face\d+\.(jpg|png)", re.DOTALL)


class OutputPaths:
    """The paths of one run's output images and crops.

    An output directory mirrors the tree below the inputs' common directory, with unchanged names.

    Args:
        inputs: The input files and directories, or [STDIN].
        output: An output file, an output directory, STDOUT or None.
        crop_directory: The directory for crops, or None.

    Attributes:
        output_format: The format of the single output file; None if each image keeps its own.
        output_directory: `output` if it is a directory, and otherwise None.
        nested_directories: The output directories inside an input directory, which must not be
            searched for inputs.

    Raises:
        FacedetectError: The outputs do not suit the inputs, or would be mixed with them.
    """

    def __init__(
        self, inputs: Sequence[str], output: str | None, crop_directory: str | None
    ) -> None:
        if STDIN in inputs and len(inputs) > 1 and (output or crop_directory):
            raise FacedetectError("-: standard input must be the only input when saving images")
        self.output = output
        self.crop_directory = crop_directory
        self.output_format = _get_output_format(inputs, output)
        self.output_directory = None if self.output_format or output == STDOUT else output
        self._directories = [path for path in (self.output_directory, crop_directory) if path]
        self.nested_directories = _find_nested_directories(self._directories, inputs)
        self._list_crops = lru_cache(16)(_list_crops)
        self._root = None
        with suppress(FacedetectError):  # several drives, so each becomes a subdirectory
            self._root = find_common_directory(inputs)

    def create_directories(self) -> None:
        """Create the output directories, and mark those inside an input directory."""
        for directory in self._directories:
            create_directory(directory)
        for directory in self.nested_directories:
            Path(directory, _MARKER_NAME).touch()

    def get_image_path(self, source: str, image_format: str = "") -> str | None:
        """Return the output file for the input `source`, or None if there is no such file.

        `image_format` gives the suffix when the image comes from standard input.
        """
        if not self.output_directory:
            return self.output if self.output_format else None
        if source == STDIN:
            return os.path.join(self.output_directory, f"stdin.{image_format.lower()}")
        return os.path.join(self.output_directory, get_relative_path(self._root, source))

    def get_crop_paths(self, source: str, image_format: str, count: int) -> list[str]:
        """Return the paths of the first `count` crops of the input `source`."""
        if not count:
            return []
        stem = self._get_crop_stem(source)
        suffix = "jpg" if image_format == "JPEG" else "png"
        return [f"{stem}-face{number}.{suffix}" for number in range(1, count + 1)]

    def find_existing_crops(self, source: str) -> list[str]:
        """Return the paths of the crops of the input `source` that earlier runs left."""
        if not self.crop_directory:
            return []
        directory, source_name = os.path.split(self._get_crop_stem(source))
        names = self._list_crops(directory).get(source_name, ())
        return [os.path.join(directory, name) for name in names]

    def find_existing_outputs(self, source: str) -> list[str]:
        """Return the paths of the image and the crops of `source` that earlier runs left."""
        paths = [self.get_image_path(source), *self.find_existing_crops(source)]
        return [path for path in paths if path and os.path.lexists(path)]

    def could_be_crop(self, image_path: str) -> bool:
        """Return whether a mirrored image's path could also be the path of a crop of this run."""
        has_both = self.crop_directory and self.output_directory
        return bool(has_both and _CROP_NAME_PATTERN.fullmatch(image_path))

    def _get_crop_stem(self, source: str) -> str:
        assert self.crop_directory
        relative_path = "stdin" if source == STDIN else get_relative_path(self._root, source)
        return os.path.join(self.crop_directory, relative_path)


def is_single_file(inputs: Sequence[str]) -> bool:
    """Return whether `inputs` is one file or standard input, as opposed to a batch."""
    return len(inputs) == 1 and not os.path.isdir(inputs[0])


def find_common_directory(inputs: Sequence[str]) -> str:
    """Return the absolute path of the deepest directory that contains all `inputs`.

    Raises:
        FacedetectError: The inputs are on different Windows drives.
    """
    directories = {path if os.path.isdir(path) else os.path.dirname(path) for path in inputs}
    absolute_directories = [_make_absolute(directory) for directory in directories]
    try:
        return os.path.commonpath(absolute_directories)
    except ValueError:
        drives = sorted({os.path.splitdrive(path)[0] for path in absolute_directories})
        raise FacedetectError(
            f"the inputs are on different drives ({', '.join(drives)}); run once for each"
        ) from None


def get_relative_path(root: str | None, source: str) -> str:
    """Return `source` relative to `root`. If that is None, the drive is the first component."""
    directory, name = os.path.split(source)
    path = os.path.join(_make_absolute(directory), name)
    if root is not None:
        return os.path.relpath(path, root)
    drive, _, tail = os.path.splitroot(path)
    return os.path.join(*re.findall(r"[^\\/:?]+", drive), tail)  # C: or \\server\share


def _make_absolute(directory: str) -> str:
    """Return an absolute path, in which symbolic links are resolved only before a ".."."""
    parts = Path(directory).parts
    resolved_count = len(parts) - parts[::-1].index("..") if ".." in parts else 0
    return str(Path(*parts[:resolved_count]).resolve().joinpath(*parts[resolved_count:]))


def _get_output_format(inputs: Sequence[str], output: str | None) -> str | None:
    """Return the format that the suffix of `output` selects, or None if it is not a file."""
    if output == STDOUT:
        if not is_single_file(inputs) or sys.stdout.isatty():
            raise FacedetectError("-o -: needs one input, and a file or a pipe to write to")
    elif output and os.path.splitext(output)[1] and not os.path.isdir(output):
        if is_single_file(inputs):
            return get_format_from_suffix(output)
        if has_image_suffix(output):
            raise FacedetectError(f"{output}: several inputs need a directory, not an image file")
    return None


def _find_nested_directories(directories: Sequence[str], inputs: Sequence[str]) -> list[str]:
    """Return the `directories` inside an input directory, refusing any with original images."""
    input_directories = [path for path in inputs if os.path.isdir(path)]
    nested_directories = [
        directory
        for directory in directories
        if any(is_inside_directory(directory, parent) for parent in input_directories)
    ]
    for directory in nested_directories:
        is_input = any(is_same_directory(directory, path) for path in input_directories)
        is_unmarked = os.path.isdir(directory) and not Path(directory, _MARKER_NAME).exists()
        if is_input or (is_unmarked and any(find_images(directory))):
            raise FacedetectError(f"{directory}: contains input images; choose another directory")
    return nested_directories


def _list_crops(directory: str) -> dict[str, list[str]]:
    """Return the names of the crops in `directory`, by the name of their source image."""
    crop_names: dict[str, list[str]] = {}
    with suppress(OSError):
        for match in filter(None, map(_CROP_NAME_PATTERN.fullmatch, sorted(os.listdir(directory)))):
            crop_names.setdefault(match[1], []).append(match[0])
    return crop_names
