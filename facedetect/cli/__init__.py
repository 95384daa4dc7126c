"""The `facedetect` command: dispatches to a subcommand and converts errors to exit statuses."""

import argparse
import codecs
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from facedetect.cli.parser import EXIT_FAILURE, CommandParser
from facedetect.errors import FacedetectError
from facedetect.io.paths import escape_control_characters
from facedetect.version import __version__

COMMANDS = {
    "webcam": "show a camera's video with the detected faces",
    "video": "detect, draw or blur the faces in a video file",
    "train": "train a detector on your own images",
    "evaluate": "score a model on labeled images",
    "explain": "visualize what a model has learned",
    "cascades": "download and list OpenCV's stock cascades",
}
# 128 plus the signal number, as a shell reports SIGINT and SIGPIPE.
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv`, by default `sys.argv[1:]`, and return its exit status."""
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:  # closed by the parent process
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        codecs.register_error("facedetect.names", _handle_encode_error)
        sys.stdout.reconfigure(errors="facedetect.names")
    warnings.filterwarnings("ignore", module=r"PIL\.")  # they concern metadata that is not used
    status = _run_and_report_errors(list(sys.argv[1:] if argv is None else argv))
    if argv is None:
        try:
            sys.stdout.flush()
        except OSError:
            os._exit(status)  # the flush at interpreter exit would fail too, and print an error
        if status in (EXIT_INTERRUPTED, EXIT_BROKEN_PIPE):
            os._exit(status)  # files are closed by now; do not wait for canceled tasks
        gc.freeze()  # avoids several collections of numba's objects at interpreter exit
    return status


def print_diagnostic(message: str) -> None:
    """Write `message` to standard error as one line."""
    print(f"facedetect: {escape_control_characters(message)}", file=sys.stderr)


def _handle_encode_error(error: UnicodeError) -> tuple[str | bytes, int]:
    """Restore a file name's undecodable bytes, or escape a character that the encoding lacks."""
    assert isinstance(error, UnicodeEncodeError)
    try:
        return codecs.lookup_error("surrogateescape")(error)
    except UnicodeEncodeError:
        return codecs.backslashreplace_errors(error)


def _run_and_report_errors(arguments: list[str]) -> int:
    try:
        status = _run_command(arguments)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except BrokenPipeError:
        return EXIT_BROKEN_PIPE
    except FacedetectError as error:
        print_diagnostic(str(error))
    except MemoryError:
        print_diagnostic("out of memory")
    except OSError as error:
        cause = error.strerror or str(error)
        print_diagnostic(f"{error.filename}: {cause}" if error.filename else cause)
    return EXIT_FAILURE


def _run_command(arguments: list[str]) -> int:
    subcommand = arguments.pop(0) if arguments and arguments[0] in COMMANDS else None
    module = import_module(f"facedetect.cli.{subcommand or 'detect'}")
    parser = CommandParser(
        prog=f"facedetect {subcommand}" if subcommand else "facedetect",
        description=module.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    if not subcommand:
        parser.epilog = "other commands, each with its own --help:\n" + "\n".join(
            f"  facedetect {name:<10}{summary}" for name, summary in COMMANDS.items()
        )
    parser.add_argument("--version", action="version", version=f"facedetect {__version__}")
    module.add_arguments(parser)
    try:
        args = parser.parse_command_line(arguments)
    except SystemExit as exit_request:
        return int(exit_request.code or 0)
    if subcommand and getattr(args, "output", None) == "-":
        raise FacedetectError(f"-o -: {subcommand} cannot write to standard output; give a path")
    return module.run(args)
