import os

import pytest

from facedetect.errors import FacedetectError
from facedetect.io.discovery import find_images
from facedetect.io.image_reader import read_planes

UNSUPPORTED_FILES = [
    ("a.cr2", b"II*\0\x10\0\0\0CR\x02\0", "camera raw"),
    ("a.CR3", b"\0\0\0\x18ftypcrx \0\0\0\1crx isom", "camera raw"),
    ("a.raf", b"FUJIFILMCCD-RAW 0201", "camera raw"),
    ("a.jxl", b"\xff\x0a\xfa\x7f", "JPEG XL"),
    ("a.jxl", b"\0\0\0\x0cJXL \r\n\x87\n", "JPEG XL"),
    ("a.pdf", b"%PDF-1.7\n", "PDF"),
    ("a.psd", b"8BPS\0\1", "Photoshop"),
    ("a.dcm", bytes(128) + b"DICM", "DICOM"),
    ("a.mp4", b"\0\0\0\x18ftypmp42\0\0\0\0mp42isom", "video"),
]


def find_unsupported(directory):
    """Return the (path, kind) pairs reported for a directory that has no images."""
    reports = []
    assert not list(find_images(directory, on_unsupported=lambda *report: reports.append(report)))
    return reports


def test_images_are_sorted_by_name_and_other_entries_are_skipped(tmp_path, astronaut):
    image_names = ["a/deep/z.png", "a/no suffix", "b.JPG", "c.dat"]
    other_names = [".DS_Store", "._b.JPG", ".git/x.jpg", "@eaDir/b.jpg", "raw.NEF", "out/x.jpg"]
    for name in other_names + image_names[::-1]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(astronaut.read_bytes())
    (tmp_path / "notes.txt").write_text("BMW")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe.jpg")
    paths = find_images([tmp_path], skip=[tmp_path / "out"])
    assert list(paths) == [str(tmp_path / name) for name in image_names]


def test_named_files_and_broken_links_are_yielded_for_the_reader_to_report(tmp_path):
    (tmp_path / "broken.jpg").symlink_to("missing")
    paths = find_images(["missing.txt", tmp_path])
    assert list(paths) == ["missing.txt", str(tmp_path / "broken.jpg")]


@pytest.mark.parametrize(("name", "header", "kind"), UNSUPPORTED_FILES)
@pytest.mark.parametrize("has_suffix", [True, False])
def test_unsupported_file_is_reported_by_type(tmp_path, name, header, kind, has_suffix):
    path = tmp_path / (name if has_suffix else "a")
    path.write_bytes(header + bytes(64))
    assert find_unsupported(tmp_path) == [(str(path), kind)]
    with pytest.raises(FacedetectError, match=f": .*{kind}"):
        read_planes(path)


def test_files_that_show_no_image_are_not_reported(tmp_path):
    (tmp_path / "notes.txt").write_text("The wide moov")
    (tmp_path / "main.ts").write_text("export {}")
    (tmp_path / "song.m4a").write_bytes(b"\0\0\0\x18ftypM4A ")
    (tmp_path / "._a.pdf").write_bytes(b"%PDF-")
    assert find_unsupported(tmp_path) == []


def test_skipped_directory_may_be_created_during_the_walk(tmp_path):
    (tmp_path / "b").mkdir()
    (tmp_path / "a.jpg").touch()
    (tmp_path / ".link").symlink_to("b")
    paths = find_images(tmp_path, skip=[tmp_path / ".link/out"])
    assert next(paths) == str(tmp_path / "a.jpg")
    (tmp_path / "b/out").mkdir()
    (tmp_path / "b/out/a.jpg").touch()
    assert list(paths) == []
