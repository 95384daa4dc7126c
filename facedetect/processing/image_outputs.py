"""Writing a batch's images and crops, and finding conflicts with existing files early."""

import os
import sys
from array import array
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from facedetect.errors import FacedetectError
from facedetect.io.discovery import find_images
from facedetect.io.output_transaction import OutputTransaction
from facedetect.io.paths import get_file_identity
from facedetect.processing.images import ProcessedImage
from facedetect.processing.output_paths import STDOUT, OutputPaths

_MAX_PROBE_COUNT = 4  # of each kind; these images are processed twice


class RerunSurvey(NamedTuple):
    """How a batch relates to the outputs of earlier runs."""

    has_new_inputs: bool  # some input has no earlier output, so this is no identical rerun
    probe_sources: list[str]  # inputs to compare with their earlier outputs before the batch


def survey_rerun(sources: Iterable[str], paths: OutputPaths) -> RerunSurvey:
    """Select a few of `sources` that reveal a conflict which would otherwise be found late.

    Whether an existing output is identical is known only once its input is processed. The
    likeliest conflicts are inputs that changed after their output was written, and the first
    inputs with an earlier output that follow an input without one.
    """
    has_new_inputs = False
    changed_sources: list[str] = []
    late_sources: list[str] = []
    for index, source in enumerate(sources):
        if not (outputs := paths.find_existing_outputs(source)):
            has_new_inputs = True
        elif index and len(changed_sources) < _MAX_PROBE_COUNT and _is_newer(source, outputs[0]):
            changed_sources.append(source)
        elif has_new_inputs and len(late_sources) < _MAX_PROBE_COUNT:
            late_sources.append(source)
    return RerunSurvey(has_new_inputs, changed_sources + late_sources)


class ImageOutputWriter:
    """Writes each input's image and crops to `paths`, through `transaction`."""

    def __init__(self, paths: OutputPaths, transaction: OutputTransaction) -> None:
        self._paths = paths
        self._transaction = transaction
        # Identities of the files at this run's image paths, at eight bytes per file.
        self._written_identities = array("q")
        self._pending_identities = array("q")  # files that only a successful run replaces

    def check(self, source: str, processed: ProcessedImage) -> None:
        """Raise FacedetectError if `write` would be refused. Nothing is written.

        Raises:
            OutputConflictError: An existing file would have to be replaced or deleted.
        """
        image_path, crop_paths, stale_paths = self._get_paths(source, processed)
        if image_path:
            if self._paths.could_be_crop(image_path):
                raise FacedetectError(
                    f"{image_path}: a crop could have this name; run --crop separately"
                )
            self._transaction.check_path(image_path, processed.encoded_image)
        for path, data in zip(crop_paths, processed.crops, strict=True):
            self._transaction.check_path(path, data)
        for path in stale_paths:
            self._transaction.check_stale(path)

    def write(self, source: str, processed: ProcessedImage) -> list[str]:
        """Write the outputs of `source`, delete its stale crops, and return its crops' paths."""
        self.check(source, processed)  # so that a conflict cannot mix two runs' crops
        image_path, crop_paths, stale_paths = self._get_paths(source, processed)
        if self._paths.output == STDOUT:
            sys.stdout.buffer.write(processed.encoded_image)
        elif image_path:
            self._write_file(image_path, processed.encoded_image)
            if identity := get_file_identity(image_path):
                is_pending = self._transaction.is_pending(image_path)
                identities = self._pending_identities if is_pending else self._written_identities
                identities.append(identity)
        for path, data in zip(crop_paths, processed.crops, strict=True):
            self._write_file(path, data)
        for path in stale_paths:
            self._transaction.delete(path)
        return crop_paths

    def find_unwritten_images(self, *, has_failed: bool) -> Iterator[str]:
        """Yield the images in the output directory whose content will not be from this run.

        Call this before the transaction ends. Files of unsupported types are included.
        """
        if not self._paths.output_directory:
            return
        identities = np.array(self._written_identities)
        if not has_failed:
            identities = np.concatenate([identities, self._pending_identities])
        identities.sort()
        unsupported_paths: list[str] = []
        for path in find_images(
            self._paths.output_directory,
            on_unsupported=lambda path, _: unsupported_paths.append(path),
        ):
            identity = get_file_identity(path) or 0
            index = np.searchsorted(identities, identity)
            if identity not in identities[index : index + 1]:
                yield path
        yield from unsupported_paths

    def _get_paths(
        self, source: str, processed: ProcessedImage
    ) -> tuple[str | None, list[str], list[str]]:
        """Return the paths of the image, of the crops, and of earlier crops that are now stale."""
        crop_paths = self._paths.get_crop_paths(
            source, processed.input_format, len(processed.crops)
        )
        stale_paths = [
            path
            for path in self._paths.find_existing_crops(source)
            if path not in crop_paths and not self._transaction.is_input(path)
        ]
        return self._paths.get_image_path(source, processed.input_format), crop_paths, stale_paths

    def _write_file(self, path: str, data: bytes) -> None:
        with suppress(OSError):  # the write fails next, and reports the cause
            os.makedirs(os.path.dirname(path), exist_ok=True)
        self._transaction.write_bytes(path, data)


def _is_newer(source: str, output: str) -> bool:
    """Return whether `source` was modified, or copied to its path, after `output` was written."""
    try:
        status = os.stat(source)
        return max(status.st_mtime, status.st_ctime) > os.path.getmtime(output)
    except OSError:
        return False
