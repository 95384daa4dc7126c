import errno
import os
import tracemalloc
from pathlib import Path

import pytest

from facedetect.errors import FacedetectError
from facedetect.io.output_transaction import OutputConflictError, OutputTransaction
from tests.helpers.files import read_tree

OLD_FILES = {"a": b"old a", "b": b"old b", "stale": b"old stale"}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, data in OLD_FILES.items():
        Path(name).write_bytes(data)


def change_every_file(transaction):
    transaction.write_bytes("a", b"new a")
    transaction.write_bytes("b", b"new b")
    transaction.delete_stale("stale")


def assert_files(expected):
    assert read_tree(".") == expected
    assert sorted(os.listdir()) == sorted(expected)  # no empty staging directory either


def test_new_empty_and_identical_files_need_no_overwrite():
    Path("empty").touch()
    inode = os.stat("a").st_ino
    with OutputTransaction() as transaction:
        for name in "new", "empty", "a":
            transaction.check_path(name, b"old a")
            transaction.write_bytes(name, b"old a")
            assert Path(name).read_bytes() == b"old a"
    assert_files(OLD_FILES | {"new": b"old a", "empty": b"old a"})
    assert os.stat("a").st_ino == inode


@pytest.mark.parametrize("name", ["a", "link", "broken-link"])
def test_other_content_needs_overwrite(name):
    os.symlink("b", "link")
    os.symlink("missing", "broken-link")
    with OutputTransaction() as transaction:
        for operation, arguments in (
            (transaction.check_path, ()),
            (transaction.check_path, (b"new a",)),
            (transaction.write_bytes, (b"new a",)),
            (transaction.delete_stale, ()),
        ):
            with pytest.raises(OutputConflictError, match=f"^{name}: .*--overwrite"):
                operation(name, *arguments)
        assert not transaction.delete(name)
    assert read_tree(".") == OLD_FILES | {"link": b"old b"}
    with OutputTransaction(overwrite=True) as transaction:
        transaction.write_bytes(name, b"new a")
    assert (Path(name).read_bytes(), Path("b").read_bytes()) == (b"new a", b"old b")


def test_replacements_and_deletions_are_deferred_until_success():
    with OutputTransaction(overwrite=True) as transaction:
        change_every_file(transaction)
        assert OLD_FILES.items() <= read_tree(".").items()
        assert transaction.pending_count == 3 and transaction.is_pending("a")
    assert_files({"a": b"new a", "b": b"new b"})


def test_an_aborted_run_keeps_its_new_files_and_changes_no_other():
    with OutputTransaction(overwrite=True) as transaction:
        change_every_file(transaction)
        transaction.write_bytes("new", b"new")
        transaction.abort()
    assert_files(OLD_FILES | {"new": b"new"})


@pytest.mark.parametrize(
    ("error", "expected_type"),
    [
        (KeyboardInterrupt(), KeyboardInterrupt),
        (BrokenPipeError(), BrokenPipeError),
        (OSError(errno.ENOSPC, "No space left on device"), FacedetectError),
    ],
)
def test_an_exception_changes_nothing_and_leaves_no_temporary_file(error, expected_type):
    with pytest.raises(expected_type), OutputTransaction(overwrite=True) as transaction:
        change_every_file(transaction)
        with transaction.open_temporary("new.mp4") as temporary_path:
            assert temporary_path.suffix == ".mp4"
            temporary_path.write_bytes(b"partial")
            raise error
    assert_files(OLD_FILES)


@pytest.mark.parametrize("has_hard_links", [True, False])
@pytest.mark.parametrize("error", [KeyboardInterrupt(), PermissionError(errno.EACCES, "in use")])
@pytest.mark.parametrize("failing_name", ["a", "b"])
def test_a_failed_commit_is_rolled_back(monkeypatch, has_hard_links, error, failing_name):
    original_replace = Path.replace
    errors = [error]

    def replace_or_fail_once(source, destination):
        if Path(destination) == Path(failing_name).absolute() and errors:
            raise errors.pop()
        return original_replace(source, destination)

    def refuse_link(*_, **__):
        raise PermissionError(errno.EPERM, "not supported")

    monkeypatch.setattr(Path, "replace", replace_or_fail_once)
    if not has_hard_links:
        monkeypatch.setattr(os, "link", refuse_link)
    with (
        pytest.raises((KeyboardInterrupt, FacedetectError)),
        OutputTransaction(overwrite=True) as transaction,
    ):
        change_every_file(transaction)
    assert_files(OLD_FILES)


def test_the_last_operation_on_a_file_wins_under_any_of_its_names(tmp_path):
    with OutputTransaction(overwrite=True) as transaction:
        transaction.delete("stale")
        transaction.write_bytes(tmp_path / "stale", b"old stale")
        transaction.write_bytes("a", b"first")
        transaction.write_bytes(tmp_path / "a", b"second")
        transaction.write_bytes("b", b"new b")
        transaction.delete("./b")
    assert_files({"a": b"second", "stale": b"old stale"})


def test_inputs_directories_and_pipes_are_never_replaced_or_deleted():
    os.link("a", "hard-link")
    os.symlink("a", "symbolic-link")
    os.mkdir("directory")
    os.mkfifo("pipe")
    causes = dict.fromkeys(["a", "hard-link", "symbolic-link"], "is an input")
    causes |= {"directory": "is a directory", "pipe": "not a regular file"}
    with OutputTransaction(overwrite=True, inputs=["missing", "a"]) as transaction:
        for name, cause in causes.items():
            with pytest.raises(FacedetectError, match=cause):
                transaction.write_bytes(name, b"new")
            with pytest.raises(FacedetectError, match=cause):
                transaction.delete_stale(name)
        assert not transaction.delete("hard-link") and not transaction.delete("directory")
    assert all(map(os.path.exists, causes)) and Path("a").read_bytes() == b"old a"


def test_check_path_refuses_a_directory_that_cannot_be_created():
    OutputTransaction().check_path("missing/directory/file")
    with pytest.raises(FacedetectError, match="a is not a writable directory"):
        OutputTransaction().check_path("a/directory/file")


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_a_replaced_file_keeps_its_permissions(mode):
    os.chmod("a", mode)
    with OutputTransaction(overwrite=True) as transaction, transaction.open_temporary("a") as path:
        assert path.stat().st_mode & 0o077 == 0
        path.write_bytes(b"new a")
    assert (os.stat("a").st_mode & 0o777, Path("a").read_bytes()) == (mode, b"new a")


def test_deferred_replacements_take_no_memory():
    names = [f"{number}.jpg" for number in range(1000)]
    for name in names:
        Path(name).write_bytes(b"old")
    with OutputTransaction(overwrite=True) as transaction:
        tracemalloc.start()
        for name in names:
            transaction.write_bytes(name, b"new")
        blocks = tracemalloc.take_snapshot().traces
        tracemalloc.stop()
    assert len(blocks) < len(names)
    assert all(Path(name).read_bytes() == b"new" for name in names)
