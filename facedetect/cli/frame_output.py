"""The options and the per-frame output that the commands `video` and `webcam` have in common."""

import argparse
import json

from facedetect.cli.options import (
    add_detector_options,
    add_overwrite_option,
    add_redaction_options,
)
from facedetect.errors import FacedetectError
lazy from facedetect.datasets.formats.json_lines import convert_face_to_dict
lazy from facedetect.tracking.tracked_frame import TrackedFrame


def add_frame_options(parser: argparse.ArgumentParser, default_margins: str = "0.35") -> None:
    """Add the common options. `default_margins` is shown in the help of --margin."""
    parser.add_argument(
        "--json",
        action="store_true",
        help="print one JSON object per frame, with scores and landmarks",
    )
    parser.add_argument(
        "-o", "--output", metavar="OUT.mp4", help="write the video, with boxes or hidden faces"
    )
    parser.add_argument(
        "--landmarks", action="store_true", help="also draw eyes, nose and mouth in OUT.mp4"
    )
    add_overwrite_option(parser.add_argument)
    add_redaction_options(
        parser.add_argument,
        "blur the faces, with a high-recall search of every frame",
        default_margins,
    )
    add_detector_options(parser)


def check_landmarks_option(args: argparse.Namespace, *, has_window: bool) -> None:
    """Raise FacedetectError if --landmarks is given but they are neither drawn nor printed."""
    draws_boxes = (has_window or args.output) and not args.hide
    if args.landmarks and not (args.json or draws_boxes):
        raise FacedetectError("--landmarks needs -o with boxes to draw them; --json prints them")


def print_frame(result: TrackedFrame, args: argparse.Namespace) -> None:
    """Print a frame's faces: as one JSON line with --json, otherwise as one line per face."""
    if not args.json:
        lines = (
            f"{result.frame} {face.id} {face.x} {face.y} {face.w} {face.h}\n"
            for face in result.faces
        )
        print("".join(lines), end="", flush=True)
        return
    include_angles = bool(args.hide) if args.any_angle is None else args.any_angle
    record = {
        "frame": result.frame,
        "time": round(result.time, 6),
        "width": result.width,
        "height": result.height,
        "faces": [
            {"id": face.id} | convert_face_to_dict(face, include_angle=include_angles)
            for face in result.faces
        ],
    }
    print(json.dumps(record), flush=True)
