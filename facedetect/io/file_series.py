"""Numbered output files in one directory, which a run replaces as a whole."""

import re
from collections.abc import Iterable
from pathlib import Path

from facedetect.io.output_transaction import OutputTransaction
from facedetect.io.paths import StrPath, create_directory


class FileSeries:
    """The files in `directory` whose names match `pattern`.

    Args:
        directory: Created on the first write if it is missing.
        pattern: Matches the whole name of every file of the series.
        transaction: The run's transaction, through which files are written and deleted.
        check_existing: Whether to refuse an earlier series at once, before long work, unless the
            transaction may overwrite it. Otherwise each file is checked when it is written.
    """

    def __init__(
        self,
        directory: StrPath,
        pattern: re.Pattern[str],
        transaction: OutputTransaction,
        *,
        check_existing: bool = True,
    ) -> None:
        self.directory = Path(directory)
        self._transaction = transaction
        self._stale_paths = {
            path for path in self.directory.glob("*") if pattern.fullmatch(path.name)
        }
        if check_existing:
            self.check_existing()

    def check_existing(self) -> None:
        """Raise FacedetectError if an earlier series exists and may not be overwritten."""
        for path in sorted(self._stale_paths):
            self._transaction.check_path(path)

    def write(self, name: str, data: bytes) -> None:
        """Write `data` to the file called `name`."""
        create_directory(self.directory)
        self._transaction.write_bytes(self.directory / name, data)
        self._stale_paths.discard(self.directory / name)

    def remove_stale(self) -> None:
        """Schedule the deletion of the earlier series' files that were not written again.

        Raises:
            FacedetectError: Such a file has content, and the transaction may not delete it.
        """
        for path in sorted(self._stale_paths):
            self._transaction.delete_stale(path)

    def replace(self, files: Iterable[tuple[str, bytes]]) -> None:
        """Write each (name, data) pair, then call `remove_stale`."""
        for name, data in files:
            self.write(name, data)
        self.remove_stale()
