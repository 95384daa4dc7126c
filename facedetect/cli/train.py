"""Train a detector from a directory of crops, or from annotated images."""

import argparse
import re

from facedetect.cli.evaluate import add_dataset_options
from facedetect.cli.options import add_overwrite_option, parse_positive_integer
from facedetect.errors import FacedetectError
lazy from facedetect.model.history import TrainingHistory
lazy from facedetect.training import trainer

# The options that are passed to `train` as keyword arguments with the same names.
_KEYWORD_OPTIONS = (
    "images",
    "labels",
    "format",
    "partial",
    "reserve",
    "window",
    "mirror",
    "depth",
    "trees",
    "classic",
    "stages",
    "hit_rate",
    "false_alarm_rate",
    "seed",
    "threads",
    "overwrite",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `facedetect train`."""
    add = parser.add_argument
    add("faces", help="crops of the object, or annotated images (COCO, VOC, YOLO, WIDER...)")
    add("non_faces", nargs="?", help="crops or images without the object, or a bg.txt listing them")
    for name in "faces", "non-faces":
        add(
            f"--{name}",
            dest=f"more_{name.replace('-', '_')}",
            action="append",
            default=[],
            metavar="MORE",
            help=f"a further source of {name}; may be repeated",
        )
    add("-o", "--output", required=True, metavar="MODEL", help="the model file to write")
    add_overwrite_option(add)
    add_dataset_options(parser)
    add(
        "--partial",
        action="append",
        default=[],
        metavar="SET",
        help="a further annotated set in which not every object has a box; may be repeated",
    )
    add("--reserve", action="store_true", help="leave out a tenth of the files, as a test set")
    add(
        "--window",
        type=_parse_window,
        metavar="WxH",
        help="size of the scan's window in pixels (default: from the objects' shape)",
    )
    add(
        "--mirror",
        action=argparse.BooleanOptionalAction,
        help="also train on mirrored examples (default: unless nearly all face one way)",
    )
    add(
        "--depth",
        type=parse_positive_integer,
        help="depth of the trees; 1 gives stumps (default: from the data)",
    )
    add(
        "--trees",
        type=parse_positive_integer,
        metavar="N",
        help="total number of trees (default: from the data)",
    )
    add("--seed", type=int, default=0, help="random seed; the same seed gives the same model")
    add(
        "-j",
        "--jobs",
        dest="threads",
        type=parse_positive_integer,
        metavar="N",
        help="number of cores to use (default: all)",
    )
    add = parser.add_argument_group("classic Viola-Jones training").add_argument
    add("--classic", action="store_true", help="train a Haar cascade; OpenCV 4 loads -o NAME.xml")
    add("--stages", type=parse_positive_integer, metavar="N", help="number of stages (default: 20)")
    add("--hit-rate", type=float, metavar="R", help="minimum of each stage (default: 0.995)")
    add("--false-alarm-rate", type=float, metavar="R", help="maximum of each stage (default: 0.5)")


def run(args: argparse.Namespace) -> int:
    """Train and save a model, and return the exit status."""
    faces = [args.faces, *args.more_faces]
    non_faces = [path for path in (args.non_faces, *args.more_non_faces) if path is not None]
    options = {name: getattr(args, name) for name in _KEYWORD_OPTIONS}
    model = trainer.train(faces, non_faces, args.output, **options)
    validation = TrainingHistory.from_json(model.training).validation
    if validation and not validation.is_useful:
        raise FacedetectError(f"{args.output}: saved, but the detector is of little use")
    return 0


def _parse_window(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+)[xX×](\d+)", text)):
        raise argparse.ArgumentTypeError(f"expected a size such as 24x24, got {text!r}")
    return int(match[1]), int(match[2])
