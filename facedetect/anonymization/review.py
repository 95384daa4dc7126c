"""Contact sheets of the boxes that were hidden, and of the doubtful boxes that were not."""

import io
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import batched
from typing import Any, NamedTuple

from PIL import Image

from facedetect.datasets.formats.json_lines import convert_face_to_dict
from facedetect.errors import FacedetectError
from facedetect.geometry import Face
from facedetect.io.file_series import FileSeries
from facedetect.io.image_writer import encode_image
from facedetect.io.output_transaction import OutputTransaction
from facedetect.io.paths import create_directory, is_inside_directory, is_same_directory
from facedetect.visualization.contact_sheet import (
    THUMBNAILS_PER_SHEET,
    format_caption_line,
    make_contact_sheet,
    make_thumbnail,
)

HIDDEN, KEPT, DOUBTFUL = "hidden", "kept", "doubtful"
_MAX_DOUBTFUL_TILES = 10 * THUMBNAILS_PER_SHEET
_DOUBTFUL_LIST_NAME = f"{DOUBTFUL}.jsonl"
_FILE_NAME_PATTERN = re.compile(
    rf"({HIDDEN}|{KEPT}|{DOUBTFUL})-\d+\.jpg|{re.escape(_DOUBTFUL_LIST_NAME)}"
)


class ReviewTile(NamedTuple):
    """One box on a contact sheet."""

    kind: str  # HIDDEN, KEPT or DOUBTFUL
    face: Face
    jpeg: bytes  # the thumbnail; a tenth of the memory of its pixels
    location: dict[str, Any]  # "file", "frame" or both
    track_id: int = 0  # 0 outside a video

    @classmethod
    def from_image(
        cls, kind: str, image: Image.Image, face: Face, track_id: int = 0, **location: Any
    ) -> ReviewTile:
        """Return the tile of `face` in `image`, which must not be redacted yet."""
        thumbnail = make_thumbnail(image, (face.x, face.y, face.w, face.h))
        return cls(kind, face, encode_image(thumbnail, "JPEG"), location, track_id)


class ReviewWriter:
    """Collects tiles, and writes them as contact sheets that supersede any earlier review.

    Args:
        directory: Where the sheets go. They show the faces, so it must not be inside an input
            directory or the output directory, nor be the directory of the output file.
        inputs: The run's input files and directories.
        output: The output file, or the output directory with a trailing separator.
        transaction: The run's transaction.
        incremental: Whether to write each sheet of hidden faces as soon as it is full. That bounds
            memory, and finds a conflict with an earlier review early while allowing an identical
            rerun. Otherwise tiles are sorted by track at the end, and an earlier review is
            refused at once unless the transaction may overwrite it.

    Raises:
        FacedetectError: `directory` is not allowed.
    """

    def __init__(
        self,
        directory: str,
        inputs: Sequence[str],
        output: str | None,
        transaction: OutputTransaction,
        *,
        incremental: bool = False,
    ) -> None:
        _check_directory(directory, inputs, output)
        self._files = FileSeries(
            directory, _FILE_NAME_PATTERN, transaction, check_existing=not incremental
        )
        create_directory(directory)
        self._is_incremental = incremental
        self._pending_tiles: dict[str, list[ReviewTile]] = {HIDDEN: [], KEPT: [], DOUBTFUL: []}
        self._written_counts = Counter[str]()

    def check_existing(self) -> None:
        """Raise FacedetectError if an earlier review exists and may not be overwritten."""
        self._files.check_existing()

    def add(self, tiles: Iterable[ReviewTile]) -> None:
        """Add tiles to the review."""
        for tile in tiles:
            self._pending_tiles[tile.kind].append(tile)
            if self._is_incremental and len(self._pending_tiles[HIDDEN]) == THUMBNAILS_PER_SHEET:
                self._write_sheets(HIDDEN)
        if len(self._pending_tiles[DOUBTFUL]) > 2 * _MAX_DOUBTFUL_TILES:
            self._prune_doubtful_tiles()

    def save(self) -> str:
        """Write the remaining sheets and the list of doubtful boxes. Return a one-line summary."""
        self._prune_doubtful_tiles()
        doubtful_list = "".join(map(_format_list_entry, self._pending_tiles[DOUBTFUL]))
        for kind in self._pending_tiles:
            self._write_sheets(kind)
        self._files.replace([(_DOUBTFUL_LIST_NAME, doubtful_list.encode())])
        counts = ", ".join(f"{count} {kind}" for kind, count in self._written_counts.items())
        return f"to review in {self._files.directory}: {counts or 'nothing'}"

    def _prune_doubtful_tiles(self) -> None:
        """Sort the doubtful tiles by descending score, and keep the first _MAX_DOUBTFUL_TILES."""
        self._pending_tiles[DOUBTFUL].sort(key=lambda tile: -tile.face.score)
        del self._pending_tiles[DOUBTFUL][_MAX_DOUBTFUL_TILES:]

    def _write_sheets(self, kind: str) -> None:
        tiles = sorted(self._pending_tiles[kind], key=lambda tile: tile.track_id)
        self._pending_tiles[kind] = []
        for sheet_tiles in batched(tiles, THUMBNAILS_PER_SHEET, strict=False):
            start = self._written_counts[kind]
            sheet = make_contact_sheet(
                [Image.open(io.BytesIO(tile.jpeg)) for tile in sheet_tiles],
                [_format_caption(tile, line) for line, tile in enumerate(sheet_tiles, start + 1)],
            )
            sheet_number = start // THUMBNAILS_PER_SHEET + 1
            self._files.write(f"{kind}-{sheet_number:03}.jpg", encode_image(sheet, "JPEG"))
            self._written_counts[kind] += len(sheet_tiles)


def _check_directory(directory: str, inputs: Sequence[str], output: str | None) -> None:
    """Raise FacedetectError if sheets in `directory` could be read as input or shared as output."""
    prefix = f"--review {directory}: review sheets show the faces; choose a directory"
    for path in filter(None, [*inputs, output]):
        if is_inside_directory(directory, path):
            raise FacedetectError(f"{prefix} outside {path}")
    if output and is_same_directory(directory, os.path.dirname(output)):
        raise FacedetectError(f"{prefix} other than the one that contains {output}")


def _format_list_entry(tile: ReviewTile) -> str:
    """Return the tile as a line of JSON that `--faces` accepts."""
    entry = tile.location | {"faces": [convert_face_to_dict(tile.face, include_angle=True)]}
    return json.dumps(entry) + "\n"


def _format_caption(tile: ReviewTile, line_number: int) -> str:
    """Return a two-line caption. `line_number` locates a doubtful tile in the JSON list."""
    if tile.kind == DOUBTFUL:
        title = f"line {line_number}"
    elif tile.track_id:
        title = f"id {tile.track_id}"
    else:
        title = f"at {tile.face.x}, {tile.face.y}"
    location = tile.location.get("file", "")
    if "frame" in tile.location:
        location += f" frame {tile.location['frame']}"
    return f"{title} ({tile.face.score:.2f})\n{format_caption_line(location)}"
