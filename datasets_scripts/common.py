"""Options, image reading and output handling that the scripts in this directory share."""

import argparse
import io
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path

from PIL import Image
from tqdm import tqdm

from facedetect.datasets import Photo
from facedetect.errors import FacedetectError
from facedetect.io.image_reader import composite_on_white, read_picture
from facedetect.io.output_transaction import OutputTransaction
from facedetect.io.paths import create_directory

_EXIT_INTERRUPTED = 130


class OutputDirectory:
    """A directory of files, each made from one source image and named after that image's stem.

    The constructor refuses existing outputs of the same images, unless `transaction` may overwrite
    them. Other files are never changed.

    Args:
        path: The directory. It is created if it is missing.
        name_pattern: A regular expression for an output's name, whose first group is the stem.
        stems: The stems of all source images.
        transaction: The run's transaction.

    Attributes:
        file_count: The number of files written so far.
    """

    def __init__(
        self, path: Path, name_pattern: str, stems: Collection[str], transaction: OutputTransaction
    ) -> None:
        self.path = path
        self.file_count = 0
        self._transaction = transaction
        self._existing_names: dict[str, set[str]] = defaultdict(set)  # by stem
        for existing_path in sorted(path.glob("*")):
            match = re.fullmatch(name_pattern, existing_path.name)
            if match and match[1] in stems:
                transaction.check_path(existing_path)
                self._existing_names[match[1]].add(existing_path.name)
        create_directory(path)

    def replace_files(self, stem: str, files: Mapping[str, bytes]) -> None:
        """Write one source image's `files`, keyed by name, and delete its other earlier outputs."""
        for name, data in files.items():
            self._transaction.write_bytes(self.path / name, data)
        for name in self._existing_names[stem] - files.keys():
            self._transaction.delete_stale(self.path / name)
        self.file_count += len(files)


def make_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser with the arguments of every script."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("source", type=Path, help="an annotation file, or a directory of them")
    parser.add_argument("output", type=Path, help="the output directory")
    parser.add_argument("--images", type=Path, help="the images' directory, if it is not found")
    parser.add_argument(
        "--overwrite", action="store_true", help="replace earlier outputs of the same images"
    )
    return parser


def run_script(main: Callable[[], None]) -> None:
    """Call `main`, and exit with a one-line message in place of a traceback."""
    try:
        main()
    except (FacedetectError, OSError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(_EXIT_INTERRUPTED)


def assign_unique_stems(annotations: Iterable[Photo]) -> dict[str, Photo]:
    """Return `annotations` keyed by file stem, with a suffix on stems that repeat in any case."""
    annotations_by_stem = {}
    used_stems: set[str] = set()
    for annotation in annotations:
        stem = annotation.path.stem
        while stem.casefold() in used_stems:
            stem += f"~{len(used_stems)}"
        used_stems.add(stem.casefold())
        annotations_by_stem[stem] = annotation
    return annotations_by_stem


def iterate_images(
    annotations_by_stem: Mapping[str, Photo], mode: str
) -> Iterator[tuple[str, Photo, Image.Image]]:
    """Yield the stem, the labels and the pixels in a Pillow `mode` of each readable image."""
    items = annotations_by_stem.items()
    for stem, annotation in tqdm(items, unit=" images", disable=None, leave=False):
        try:
            image = composite_on_white(read_picture(annotation.path)).convert(mode)
        except FacedetectError as error:
            tqdm.write(f"skipped {error}", sys.stderr)
            continue
        image.info = {}  # a color profile may not fit the new mode
        yield stem, annotation, image


def save_to_bytes(image: Image.Image, format_name: str, **options: int) -> bytes:
    """Return the file that Pillow writes in the format `format_name`, with its `options`."""
    buffer = io.BytesIO()
    image.save(buffer, format_name, **options)
    return buffer.getvalue()
