"""Output files that are meaningful only together, such as the images of a report."""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from facedetect.io.output_transaction import OutputTransaction
from facedetect.io.paths import create_directory


def commit_file_set(
    files: Iterable[tuple[Path, bytes]],
    previous_paths: Collection[Path],
    transaction: OutputTransaction,
) -> None:
    """Write all of `files` in place of an earlier set, or none of them.

    A transaction alone keeps the new files of a run that fails. Here they are removed again,
    because they would be mistaken for part of the earlier set.

    Args:
        files: (path, content) pairs. Missing directories are created.
        previous_paths: The paths that may hold files of an earlier set. Those that are not
            written again are stale.
        transaction: An unused transaction, which this function commits.

    Raises:
        FacedetectError: A file cannot be written, or `transaction` may not replace or delete one.
    """
    stale_paths = set(previous_paths)
    created_paths = []
    try:
        with transaction:
            # Scheduled first, so that a write cancels the deletion even if the names differ in case
            # and the file system ignores that.
            for path in previous_paths:
                transaction.delete(path)
            for path, content in files:
                create_directory(path.parent)
                if not os.path.lexists(path):
                    created_paths.append(path)
                transaction.write_bytes(path, content)
                stale_paths.discard(path)
            for path in sorted(stale_paths):
                transaction.check_stale(path)
    except BaseException:
        for path in created_paths:
            with suppress(OSError):  # its write failed
                path.unlink()
        raise
