"""The one rule for every command's output files.

- An existing file is replaced only with `overwrite`, unless it is empty or already has the bytes
  to be written. An input is never replaced.
- Nothing is deleted without `overwrite`.
- A run that fails replaces and deletes nothing.
"""

import filecmp
import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

lazy import numpy as np

from facedetect.errors import FacedetectError
from facedetect.io.paths import StrPath, find_existing_ancestor, get_file_identity

# Subdirectories of a staging directory. Each entry has the name of the output that it concerns.
_REPLACEMENTS = "replacements"  # the new content
_DELETIONS = "deletions"  # empty markers
_BACKUPS = "backups"  # the old content, until the commit is complete


class OutputConflictError(FacedetectError):
    """An existing file would have to be replaced or deleted, and `overwrite` is false."""


class OutputTransaction:
    """The output files of one run. Use it as a context manager.

    A new file appears, atomically, as soon as it is complete. Replacements and deletions are
    deferred to the end of the `with` block, and are discarded if the block raises an exception or
    calls `abort`. If one of them fails or is interrupted, the earlier ones are rolled back.

    Deferred changes are recorded in a hidden staging directory beside the files that they concern,
    so they take no memory, and the file system decides which names refer to the same file.

    Args:
        overwrite: Whether existing files may be replaced or deleted.
        inputs: Paths or file descriptors of the files that the run reads.
    """

    def __init__(self, *, overwrite: bool = False, inputs: Iterable[StrPath | int] = ()) -> None:
        self.overwrite = overwrite
        self._input_identities = np.empty(0, np.int64)  # sorted; eight bytes per file
        self._staging_name = _make_temporary_name()
        self._staging_directories: set[Path] = set()
        self._is_aborted = False
        self.add_inputs(inputs)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        try:
            if exception_type is None and not self._is_aborted:
                self._commit()
        finally:
            for staging_directory in self._staging_directories:
                _remove_staging_directory(staging_directory)

    @property
    def pending_count(self) -> int:
        """The number of existing files that a successful run will replace or delete."""
        return sum(1 for kind in (_REPLACEMENTS, _DELETIONS) for _ in self._iterate_staged(kind))

    def add_inputs(self, inputs: Iterable[StrPath | int]) -> None:
        """Protect these paths or file descriptors from replacement and deletion."""
        identities = np.fromiter(filter(None, map(get_file_identity, inputs)), np.int64)
        self._input_identities = np.sort(np.concatenate([self._input_identities, identities]))

    def is_input(self, path: StrPath) -> bool:
        """Return whether `path` is one of the inputs, under any name."""
        if (identity := get_file_identity(path)) is None:
            return False
        index = np.searchsorted(self._input_identities, identity)
        return identity in self._input_identities[index : index + 1]

    def is_pending(self, path: StrPath) -> bool:
        """Return whether a replacement of `path` is deferred to the end of the run."""
        return os.path.exists(self._get_staged_path(path, _REPLACEMENTS))

    def check_path(self, path: StrPath, data: bytes | None = None) -> None:
        """Raise FacedetectError unless `data`, by default any content, may be written to `path`.

        Call this before long work. Writing checks again, and also accepts identical content.
        """
        self._check_file_type(path)
        if not self.overwrite and _has_content(path) and not _has_bytes(path, data):
            raise OutputConflictError(f"{path}: already exists; --overwrite replaces it")
        directory = find_existing_ancestor(os.path.dirname(path))
        if not (directory.is_dir() and os.access(directory, os.W_OK)):
            raise FacedetectError(f"{path}: cannot write: {directory} is not a writable directory")

    def check_stale(self, path: StrPath) -> None:
        """Raise FacedetectError if `path`, a stale output, has content and may not be deleted."""
        self._check_file_type(path)
        if not self.overwrite and _has_content(path):
            raise OutputConflictError(
                f"{path}: is left from an earlier run; --overwrite deletes it"
            )

    def write_bytes(self, path: StrPath, data: bytes) -> None:
        """Write `data` to `path`, whose directory must exist."""
        with self.open_temporary(path) as temporary_path:
            temporary_path.write_bytes(data)

    @contextmanager
    def open_temporary(self, path: StrPath) -> Iterator[Path]:
        """Yield the path of an empty file, with the suffix of `path`, that will become `path`.

        The file is discarded if the block raises an exception.
        """
        self._check_file_type(path)
        output_path = Path(path)
        temporary_path = output_path.with_name(_make_temporary_name() + output_path.suffix)
        with _convert_os_errors(path):
            try:
                # A replacement is private until it inherits the permissions of the existing file.
                temporary_path.touch(0o600 if output_path.exists() else 0o666, exist_ok=False)
                yield temporary_path
                self._publish(temporary_path, path)
            finally:
                with suppress(OSError):  # renamed already, or never created
                    temporary_path.unlink()

    def delete(self, path: StrPath) -> bool:
        """Schedule the deletion of a stale output. Return whether `overwrite` allows it."""
        is_allowed = self.overwrite and not self.is_input(path) and not os.path.isdir(path)
        if is_allowed and os.path.lexists(path):
            with _convert_os_errors(path):
                self._cancel_staged(path)
                self._create_staged_path(path, _DELETIONS).touch()
        return is_allowed

    def delete_stale(self, path: StrPath) -> None:
        """Like `delete`, but raise FacedetectError if `path` would pass for this run's output."""
        self.check_stale(path)
        self.delete(path)

    def abort(self) -> None:
        """Mark the run as failed, so that no existing file is replaced or deleted."""
        self._is_aborted = True

    def _check_file_type(self, path: StrPath) -> None:
        if os.path.isdir(path):
            raise FacedetectError(f"{path}: is a directory, not a file")
        if self.is_input(path):
            raise FacedetectError(f"{path}: is an input, and will not be overwritten")
        if os.path.exists(path) and not os.path.isfile(path):
            raise FacedetectError(f"{path}: is not a regular file, and will not be overwritten")

    def _publish(self, temporary_path: Path, path: StrPath) -> None:
        self._cancel_staged(path)
        if not _has_content(path):
            _copy_permissions(Path(path), temporary_path)
            temporary_path.replace(path)
        elif not _is_identical(temporary_path, path):
            self.check_path(path)
            temporary_path.replace(self._create_staged_path(path, _REPLACEMENTS))

    def _get_staged_path(self, path: StrPath, kind: str) -> Path:
        directory, name = os.path.split(path)
        return Path(directory, self._staging_name, kind, name)

    def _create_staged_path(self, path: StrPath, kind: str) -> Path:
        """Return the staged path of `path`, after creating its directory."""
        staged_path = self._get_staged_path(path, kind)
        staging_directory = staged_path.parents[1]
        if not staging_directory.exists():
            self._staging_directories.add(staging_directory.absolute())
            staging_directory.mkdir()
        staged_path.parent.mkdir(exist_ok=True)
        return staged_path

    def _cancel_staged(self, path: StrPath) -> None:
        if self._staging_directories:
            for kind in _REPLACEMENTS, _DELETIONS:
                self._get_staged_path(path, kind).unlink(missing_ok=True)

    def _iterate_staged(self, kind: str) -> Iterator[tuple[Path, Path]]:
        """Yield (staged path, output path) for each staged file of one kind."""
        for staging_directory in self._staging_directories:
            if (staging_directory / kind).is_dir():
                for name in os.listdir(staging_directory / kind):
                    yield staging_directory / kind / name, staging_directory.parent / name

    def _commit(self) -> None:
        try:
            for staged_path, output_path in self._iterate_staged(_REPLACEMENTS):
                with _convert_os_errors(output_path):
                    _copy_permissions(output_path, staged_path)
                    self._back_up(output_path)
                    staged_path.replace(output_path)
            for _, output_path in self._iterate_staged(_DELETIONS):
                with _convert_os_errors(output_path):
                    self._back_up(output_path)
                    output_path.unlink(missing_ok=True)
        except BaseException:
            for backup_path, output_path in self._iterate_staged(_BACKUPS):
                with suppress(OSError):  # the backup stays in the staging directory
                    backup_path.replace(output_path)
                    backup_path.unlink(missing_ok=True)  # still there if both were one file
            raise
        for staging_directory in self._staging_directories:
            shutil.rmtree(staging_directory / _BACKUPS, ignore_errors=True)

    def _back_up(self, output_path: Path) -> None:
        """Link `output_path` into the backups, or move it on a file system without hard links."""
        if os.path.lexists(output_path):
            backup_path = self._create_staged_path(output_path, _BACKUPS)
            try:
                os.link(output_path, backup_path, follow_symlinks=False)
            except OSError, NotImplementedError:
                output_path.replace(backup_path)


def _make_temporary_name() -> str:
    return f".facedetect-{os.urandom(6).hex()}"


def _remove_staging_directory(staging_directory: Path) -> None:
    """Remove a staging directory, except for any backup that a rollback did not restore."""
    for kind in _REPLACEMENTS, _DELETIONS:
        shutil.rmtree(staging_directory / kind, ignore_errors=True)
    for directory in staging_directory / _BACKUPS, staging_directory:
        with suppress(OSError):
            directory.rmdir()


def _has_content(path: StrPath) -> bool:
    """Return whether replacing `path` would lose anything: data, or a symbolic link."""
    try:
        status = os.lstat(path)
    except OSError:
        return False
    return status.st_size > 0 or not stat.S_ISREG(status.st_mode)


def _has_bytes(path: StrPath, data: bytes | None) -> bool:
    with suppress(OSError):  # unreadable, or a broken link
        if data is not None and os.path.getsize(path) == len(data):
            return Path(path).read_bytes() == data
    return False


def _is_identical(first: StrPath, second: StrPath) -> bool:
    with suppress(OSError):  # unreadable, or a broken link
        return filecmp.cmp(first, second, shallow=False)
    return False


def _copy_permissions(source_path: Path, destination_path: Path) -> None:
    """Copy the group, permissions and extended attributes of `source_path`, if it exists."""
    modified_ns = destination_path.stat().st_mtime_ns
    with suppress(OSError, AttributeError):  # not a member of that group, or Windows
        os.chown(destination_path, -1, source_path.stat().st_gid)
    with suppress(OSError):  # no existing file, or a file system without permissions
        shutil.copystat(source_path, destination_path)
        os.utime(destination_path, ns=(modified_ns, modified_ns))


@contextmanager
def _convert_os_errors(path: StrPath) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # concerns standard output, not this file
    except OSError as error:
        raise FacedetectError(f"{path}: cannot write: {error.strerror or error}") from error
