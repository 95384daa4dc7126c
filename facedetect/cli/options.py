"""Options that several commands share."""

import argparse
import re
from collections.abc import Callable
from typing import Any

from facedetect.errors import FacedetectError
lazy from facedetect.anonymization.high_recall import HighRecallDetector
lazy from facedetect.anonymization.redaction import RedactionStyle
lazy from facedetect.detection.detector import Detector

_MAX_CROP_SIZE = 8192  # pixels per side
_MAX_MARGIN = 4

type AddArgument = Callable[..., object]  # the `add_argument` method of a parser or a group


def add_detector_options(parser: argparse.ArgumentParser) -> None:
    """Add an option for each parameter of `Detector`."""
    add = parser.add_argument_group("detection").add_argument
    add("--model", metavar="NAME|PATH", help="default, fast, a trained .npz or an OpenCV .xml")
    add("--min-size", type=parse_positive_integer, metavar="PX", help="minimum face height")
    add("--max-size", type=parse_positive_integer, metavar="PX", help="maximum face height")
    add(
        "--min-score",
        type=float,
        metavar="P",
        help="minimum score to report, from 0 (every window that passes the cascade) to 1",
    )
    add(
        "--any-angle",
        action=argparse.BooleanOptionalAction,
        help="also detect tilted, sideways and upside-down faces",
    )
    add(
        "-j", "--jobs", type=parse_positive_integer, metavar="N", help="cores to use (default: all)"
    )


def add_redaction_options(add: AddArgument, blur_help: str, margins: str = "0.35") -> None:
    """Add the options that hide faces. `margins` describes the default of --margin in the help."""
    for style, summary in (
        ("blur", blur_help),
        ("mosaic", "like --blur, but pixelate"),
        ("solid", "like --blur, but fill with black"),
    ):
        add(f"--{style}", dest="hide", action="store_const", const=style, help=summary)
    add("--shape", choices=("oval", "box"), help="shape of the hidden region (default: oval)")
    add(
        "--margin",
        type=_parse_margin,
        metavar="FRACTION",
        help=f"fraction of the face's size to add on each side (default: {margins})",
    )


def add_review_options(add: AddArgument) -> None:
    """Add the options for checking and correcting a result."""
    add("--review", metavar="DIR", help="save contact sheets of hidden and doubtful boxes")
    add("--faces", metavar="FILE", help="skip detection; use boxes from --json or from annotations")


def add_overwrite_option(add: AddArgument) -> None:
    """Add --overwrite, which every command that writes files has."""
    add(
        "--overwrite",
        action="store_true",
        help="replace existing output files and delete stale ones, if the run succeeds",
    )


def require_redaction(args: argparse.Namespace, *options: str) -> None:
    """Raise FacedetectError if one of `options` is given and no faces are to be hidden."""
    for option in options:
        if getattr(args, option) is not None and not args.hide:
            raise FacedetectError(f"--{option} needs --blur, --mosaic or --solid")


def make_redaction_style(args: argparse.Namespace) -> RedactionStyle:
    """Return the redaction style that the options specify."""
    options = {"style": args.hide, "shape": args.shape, "margin": args.margin}
    return RedactionStyle(**_omit_none(options))


def make_detector(
    args: argparse.Namespace, *, high_recall: bool = False, **defaults: Any
) -> Detector:
    """Return the detector that the options specify, with `defaults` for those not given."""
    names = ("model", "min_size", "max_size", "min_score", "any_angle")
    options = {name: getattr(args, name) for name in names} | {"threads": args.jobs}
    detector_class = HighRecallDetector if high_recall else Detector
    detector = detector_class(**defaults | _omit_none(options))
    for option in "align", "landmarks":
        if getattr(args, option, False) and not detector.model.has_landmarks:
            raise FacedetectError(
                f"--{option} needs a model with landmarks, and {args.model or 'default'} has none"
            )
    return detector


def parse_positive_integer(text: str) -> int:
    """Parse an integer of at least 1, as an argparse type."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive integer, got {text!r}")
    return int(text)


def parse_crop_size(text: str) -> tuple[int, int]:
    """Parse N or WxH into (width, height) in pixels, as an argparse type."""
    if match := re.fullmatch(r"(\d+)(?:x(\d+))?", text.lower()):
        size = int(match[1]), int(match[2] or match[1])
        if min(size) > 0 and max(size) <= _MAX_CROP_SIZE:
            return size
    raise argparse.ArgumentTypeError(f"expected N or WxH, from 1 to {_MAX_CROP_SIZE}, got {text!r}")


def _parse_margin(text: str) -> float:
    if re.fullmatch(r"\d*\.?\d+", text) and float(text) <= _MAX_MARGIN:
        return float(text)
    raise argparse.ArgumentTypeError(
        f"expected a fraction from 0 to {_MAX_MARGIN}, such as 0.25, got {text!r}"
    )


def _omit_none(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
