"""Show a camera's video, mirrored, with the faces in it.

keys:
  q, Esc  quit
  s       save a snapshot in the current directory
  b       blur the faces, or stop blurring
  v       show how many cascade stages each position passes

examples:
  facedetect webcam
  facedetect webcam 1 --blur -o recording.mp4
  facedetect webcam rtsp://camera.local/live --no-window --json
"""

import argparse
from contextlib import ExitStack, closing
from functools import partial

from facedetect.cli import print_diagnostic
from facedetect.cli.frame_output import add_frame_options, check_landmarks_option, print_frame
from facedetect.cli.options import make_detector, make_redaction_style, require_redaction
from facedetect.cli.signals import defer_interrupts
from facedetect.errors import FacedetectError
lazy from facedetect.processing.live import process_live_source
lazy from facedetect.processing.window import PreviewWindow


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `facedetect webcam`."""
    parser.add_argument(
        "source",
        nargs="?",
        default="0",
        metavar="SOURCE",
        help="a camera's index (default: 0), a stream's URL, or a file to play in real time",
    )
    parser.add_argument("--no-window", action="store_true", help="only print or record")
    add_frame_options(parser)


def run(args: argparse.Namespace) -> int:
    """Run the command, and return its exit status."""
    is_text_only = args.no_window and not args.output
    if args.hide and is_text_only:
        raise FacedetectError(f"--{args.hide} with --no-window needs -o, the output file")
    if args.no_window:  # in a window, the key b can turn redaction on later
        require_redaction(args, "shape", "margin")
    check_landmarks_option(args, has_window=not args.no_window)

    with ExitStack() as stack:
        # The window must open before `process_live_source` is resolved, which imports PyAV.
        window = None if args.no_window else stack.enter_context(closing(PreviewWindow()))
        results = process_live_source(
            args.source,
            partial(make_detector, args),
            style=make_redaction_style(args),
            hide=bool(args.hide),
            window=window,
            output=args.output,
            overwrite=args.overwrite,
            landmarks=args.landmarks,
            should_stop=stack.enter_context(defer_interrupts()),
            print_message=print_diagnostic,
        )
        for result in stack.enter_context(closing(results)):
            if args.json or is_text_only:
                print_frame(result, args)
    return 0
