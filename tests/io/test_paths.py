import os
from types import SimpleNamespace

import pytest

from facedetect.io import paths
from facedetect.io.paths import get_file_identity, is_inside_directory, is_same_directory


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("a")
    os.mkdir("b")
    os.symlink("a", "link")


def test_files_are_distinct_where_every_inode_number_is_zero(monkeypatch):
    status = SimpleNamespace(st_dev=1, st_ino=0)
    monkeypatch.setattr(paths, "os", SimpleNamespace(stat=lambda _: status, path=os.path))
    assert get_file_identity("a") == get_file_identity("link") != get_file_identity("b")


def test_directories_are_compared_by_identity(monkeypatch):
    assert is_same_directory("link", "b/../a") and is_same_directory("", ".")
    assert is_inside_directory("link/new/deeper", "a") and not is_inside_directory("b", "a")
    assert not is_inside_directory(".", "a") and not is_inside_directory("ab", "a")
    # Two names of one directory that no link explains, as on a case-insensitive file system.
    monkeypatch.setattr(
        paths,
        "get_file_identity",
        lambda path: get_file_identity("a" if path.name == "b" else path),
    )
    assert is_same_directory("a", "b") and is_inside_directory("b/new", "a")


def test_missing_directories_that_differ_only_in_case_may_be_the_same():
    assert is_inside_directory("a/OUT/review", "link/out")
    assert not is_same_directory("a/out", "b/out")
