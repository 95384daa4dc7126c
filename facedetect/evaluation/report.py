"""The report directory of an evaluation: curves, contact sheets and crops."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from facedetect.errors import FacedetectError
from facedetect.evaluation.curves import plot_curves
from facedetect.evaluation.error_crops import (
    CROP_NAME_PATTERN,
    encode_false_positive_crops,
    encode_miss_crops,
)
from facedetect.evaluation.error_sheets import make_false_positive_sheet, make_miss_sheet
from facedetect.evaluation.scoring import Evaluation
from facedetect.io.file_set import commit_file_set
from facedetect.io.image_writer import encode_image
from facedetect.io.output_transaction import OutputTransaction
from facedetect.io.paths import StrPath, create_directory, is_same_directory
from facedetect.visualization.plots import encode_figure, require_matplotlib

# By file name.
_IMAGE_ENCODERS = frozendict(
    {
        "curves.png": lambda result: encode_figure(plot_curves(result)),
        "false-positives.png": lambda result: encode_image(
            make_false_positive_sheet(result), "PNG"
        ),
        "misses.png": lambda result: encode_image(make_miss_sheet(result), "PNG"),
    }
)
# By subdirectory name.
_CROP_ENCODERS = frozendict(
    {"misses": encode_miss_crops, "false-positives": encode_false_positive_crops}
)


class ReportWriter:
    """Writes one report, which supersedes any earlier report in the same directory.

    Args:
        directory: The report's directory, which need not exist.
        input_paths: The files that the evaluation reads.
        overwrite: Whether an earlier report's files may be replaced or deleted.

    Raises:
        FacedetectError: matplotlib is missing, or a crop directory contains an input.
    """

    def __init__(
        self, directory: StrPath, input_paths: Collection[StrPath], *, overwrite: bool
    ) -> None:
        require_matplotlib()
        self._directory = Path(directory)
        self._transaction = OutputTransaction(overwrite=overwrite, inputs=input_paths)
        input_directories = {Path(path).parent for path in input_paths}
        for name in _CROP_ENCODERS:
            _check_crop_directory(self._directory / name, input_directories)

    def find_existing_files(self) -> list[Path]:
        """Return the paths in the directory that have the names of a report's files."""
        paths = [self._directory / name for name in _IMAGE_ENCODERS]
        for name in _CROP_ENCODERS:
            entries = sorted((self._directory / name).glob("*"))
            paths += [path for path in entries if CROP_NAME_PATTERN.fullmatch(path.name)]
        return list(filter(os.path.lexists, paths))

    def check_paths(self) -> None:
        """Raise FacedetectError unless a report with any content can be written."""
        for name in _IMAGE_ENCODERS:
            self._transaction.check_path(self._directory / name)
        for path in self.find_existing_files():
            self._transaction.check_path(path)
        for name in _CROP_ENCODERS:
            self._transaction.check_path(self._directory / name / "0000-.png")  # no crop has rank 0

    def write(self, evaluation: Evaluation) -> None:
        """Write the whole report, or raise FacedetectError and change no file."""
        files = self._encode_files(evaluation)
        commit_file_set(files, self.find_existing_files(), self._transaction)

    def _encode_files(self, evaluation: Evaluation) -> Iterator[tuple[Path, bytes]]:
        for name, encode in _IMAGE_ENCODERS.items():
            yield self._directory / name, encode(evaluation)
        for directory_name, encode_crops in _CROP_ENCODERS.items():
            crop_directory = self._directory / directory_name
            create_directory(crop_directory)  # even if there are no crops
            for name, content in encode_crops(evaluation):
                yield crop_directory / name, content


def save_pictures(evaluation: Evaluation, folder: StrPath, *, overwrite: bool = False) -> None:
    """Save the curves, contact sheets and crops, as `facedetect evaluate -o` does.

    Args:
        evaluation: The results to report.
        folder: The output directory, which is created if it is missing.
        overwrite: Whether to replace a different earlier report, and delete its stale crops.

    Raises:
        FacedetectError: The report cannot be written. No file is changed in that case.
    """
    ReportWriter(folder, evaluation.paths, overwrite=overwrite).write(evaluation)


def _check_crop_directory(crop_directory: Path, input_directories: Collection[Path]) -> None:
    if crop_directory.is_dir() and any(
        is_same_directory(crop_directory, directory) for directory in input_directories
    ):
        raise FacedetectError(
            f"{crop_directory}: contains input images; choose another directory for -o"
        )
