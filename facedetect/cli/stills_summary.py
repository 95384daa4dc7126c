"""The summary that the main command prints on standard error after a run."""

from collections import Counter
from tempfile import SpooledTemporaryFile

from facedetect.cli import print_diagnostic
from facedetect.detection.result import Result
from facedetect.io.paths import escape_control_characters
from facedetect.processing.output_paths import STDIN

_MAX_BUFFER_BYTES = 2**20  # of notes; beyond this they go to an anonymous temporary file


class RunSummary:
    """Counts a run's results, and collects notes about them.

    Args:
        is_hiding: Whether the run hides faces.
        is_batch: Whether the run has several inputs, or a directory.
    """

    def __init__(self, *, is_hiding: bool, is_batch: bool) -> None:
        self._is_hiding = is_hiding
        self._is_batch = is_batch
        self.image_count = 0
        self.failure_count = 0
        self.face_count = 0
        self._unsupported_counts = Counter[str]()
        self._notes = SpooledTemporaryFile(  # noqa: SIM115
            _MAX_BUFFER_BYTES, "w+", encoding="utf-8", errors="surrogatepass"
        )

    def add_result(self, result: Result) -> None:
        """Count one input's result."""
        self.image_count += 1
        self.face_count += len(result.faces)
        if result.error:
            self.failure_count += 1
        elif self._is_hiding and not result.faces:
            name = "standard input" if result.file == STDIN else result.file
            self.add_note(f"nothing hidden in {name}")

    def add_unsupported(self, path: str, kind: str) -> None:
        """Count a file in an input directory that is skipped because of its type, `kind`."""
        self._unsupported_counts[kind] += 1

    def add_note(self, message: str) -> None:
        """Add a line to the summary."""
        print(escape_control_characters(message), file=self._notes)

    def format_unsupported(self) -> str:
        """Return the counts of skipped files by type, or "" if there are none."""
        if not (total := self._unsupported_counts.total()):
            return ""
        counts = (f"{count} {kind}" for kind, count in self._unsupported_counts.most_common())
        return f"skipped {format_count(total, 'unsupported file')}: {', '.join(counts)}"

    def print_lines(self) -> None:
        """Print the summary on standard error."""
        success_count = self.image_count - self.failure_count
        if self._is_hiding and success_count:
            scope = f" in {format_count(success_count, 'image')}" if self._is_batch else ""
            print_diagnostic(f"hid {format_count(self.face_count, 'face')}{scope}")
        self._notes.seek(0)
        for line in self._notes:
            print_diagnostic(line.removesuffix("\n"))
        if unsupported := self.format_unsupported():
            print_diagnostic(unsupported)

    def close(self) -> None:
        """Discard the notes."""
        self._notes.close()


def format_count(count: int, noun: str) -> str:
    """Return `count` and `noun`, in the plural unless `count` is 1."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
