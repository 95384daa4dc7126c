"""Download OpenCV's stock cascades, and list them.

  facedetect cascades
  facedetect --model haarcascade_eye.xml photo.jpg

The first run downloads an OpenCV 4 wheel with pip (about 40 MB), and copies its XML files and
licenses into your data directory. It installs nothing. Each listed file then loads by its file
name. Most have their own license terms, in the comment at the top of the file.
"""

import argparse

from facedetect.cli import print_diagnostic
from facedetect.errors import FacedetectError
from facedetect.io.paths import escape_control_characters
from facedetect.model.stock_cascades import find_stock_cascades, get_user_cascade_directory
lazy from facedetect.opencv.download import download_cascades, find_missing_files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--list", action="store_true", help="list the cascades on this computer; download nothing")
    add("--overwrite", action="store_true", help="download again, and replace existing files")


def run(args: argparse.Namespace) -> int:
    if not args.list:
        _download_if_needed(overwrite=args.overwrite)
    if not (cascade_paths := find_stock_cascades()):
        raise FacedetectError("no stock cascades were found; `facedetect cascades` downloads them")
    for path in cascade_paths.values():
        print(escape_control_characters(str(path)))
    return 0


def _download_if_needed(*, overwrite: bool) -> None:
    directory = get_user_cascade_directory()
    if overwrite or find_missing_files(directory):
        print_diagnostic(f"downloading OpenCV 4's cascades and licenses with pip into {directory}")
        for path in download_cascades(directory, overwrite=overwrite):
            print_diagnostic(f"{path}: kept, though the download differs; --overwrite replaces it")
