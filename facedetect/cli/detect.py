"""Detect faces in images. Prints "x y w h" for each, highest score first.

examples:
  facedetect photo.jpg --show
  facedetect photo.jpg -o boxes.jpg
  facedetect photos/ --json
  facedetect photos/ --blur -o anonymous/
  facedetect photos/ --blur -o anonymous/ --review check/ --json > faces.jsonl
  facedetect photos/ --blur -o anonymous/ --faces faces.jsonl
  facedetect photos/ --crop faces/ --size 160
  facedetect photos/ --crop faces/ --align --size 112
  facedetect photos/ --labels labels/ --label-format yolo
"""

import argparse

from facedetect.cli.options import (
    add_detector_options,
    add_overwrite_option,
    add_redaction_options,
    add_review_options,
    parse_crop_size,
    require_redaction,
)
from facedetect.errors import FacedetectError
from facedetect.io.source_names import get_display_name, is_url
lazy from facedetect.cli.stills import run_stills


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the main command's arguments to `parser`."""
    parser.usage = "%(prog)s [options] IMAGE|DIRECTORY|- ..."
    parser.add_argument(
        "inputs", nargs="+", metavar="IMAGE", help="an image, a directory, or - for standard input"
    )

    output_group = parser.add_argument_group("standard output")
    add = output_group.add_mutually_exclusive_group().add_argument
    add("--json", action="store_true", help="one JSON object per image, with scores and landmarks")
    add("--csv", action="store_true", help="one row per face, for spreadsheets")
    add("-c", "--center", action="store_true", help='"cx cy" for each face')
    add = output_group.add_argument
    add(
        "--landmarks",
        action="store_true",
        help="add eyes, nose and mouth to --csv, -o and YOLO labels",
    )
    add("-q", "--query", action="store_true", help="no output; exit 0 with a face, 2 without")
    for criterion, summary in (
        ("best", "only the face to center a thumbnail on"),
        ("biggest", "only the largest face"),
    ):
        add(f"--{criterion}", dest="only", action="store_const", const=criterion, help=summary)

    add = parser.add_argument_group("output files").add_argument
    add(
        "-o",
        "--output",
        metavar="OUT",
        help="save the image with boxes; a directory for several inputs; - for standard output",
    )
    add_overwrite_option(add)
    add("--show", action="store_true", help="open the result in your image viewer, even without -o")
    add("-d", "--debug", action="store_true", help="draw each face's score beside its box")
    add_redaction_options(
        add,
        "blur the faces in OUT, detecting with higher recall",
        "0.25 to crop, 0 to align, 0.35 to hide",
    )
    add("--crop", metavar="DIR", help="save each face at full resolution")
    add("--align", action="store_true", help="align each crop's landmarks to a fixed template")
    add(
        "--size", type=parse_crop_size, metavar="N|WxH", help="resize the crops to this many pixels"
    )
    add("--labels", metavar="DIR", help="save the boxes as labels, to correct and to train on")
    add(
        "--label-format",
        choices=("labelme", "yolo", "voc", "coco"),
        type=str.lower,
        help="file format of the labels (default: labelme)",
    )
    add(
        "--label",
        type=_parse_class_name,
        metavar="NAME",
        help="the class in the labels (default: face, or the name of your own model)",
    )
    add_review_options(add)

    add_detector_options(parser)
    parser.add_argument("--cluster", metavar="ADDRESS", help="run on this Dask scheduler")
    for debian_flags in (["--data-dir"], ["--search-threshold"], ["-s", "--search"]):
        parser.add_argument(*debian_flags, help=argparse.SUPPRESS)


def run(args: argparse.Namespace) -> int:
    """Run the main command, and return its exit status."""
    _check_arguments(args)
    return run_stills(args)


def _check_arguments(args: argparse.Namespace) -> None:
    """Raise FacedetectError for a combination of options that is invalid."""
    if url := next(filter(is_url, args.inputs), None):
        raise FacedetectError(
            f"{get_display_name(url)}: is a URL, not a file; for a stream, use facedetect webcam"
        )
    has_image_output = args.output or args.show
    prints_landmarks = args.csv or args.json
    draws_boxes = has_image_output and not args.hide
    paths = args.output, args.crop, args.cluster, args.review, args.faces, args.labels
    for is_invalid, message in (
        (args.search, "--search is face recognition, which this program does not do"),
        ("" in (*paths, *args.inputs), "a path argument is empty"),
        (args.hide and not has_image_output, f"--{args.hide} needs -o for the output path"),
        (args.hide and args.only, f"--{args.hide} with --{args.only} would leave faces visible"),
        (args.hide and args.crop, f"--{args.hide} with --crop would save the faces it hides"),
        (args.align and not args.crop, "--align needs --crop for the output directory"),
        (
            args.landmarks and not (prints_landmarks or draws_boxes or args.labels),
            "--landmarks needs --csv to print them, or -o with boxes to draw them",
        ),
        (args.size and not args.crop, "--size needs --crop (--min-size sets the smallest face)"),
        (
            args.margin is not None and not (args.crop or args.hide),
            "--margin needs --crop or --blur",
        ),
        (
            (args.label or args.label_format) and not args.labels,
            "--label and --label-format need --labels for the output directory",
        ),
        (
            args.labels and "-" in (args.labels, *args.inputs),
            "--labels needs a directory and input files, not -",
        ),
        (
            args.landmarks
            and args.label_format == "voc"
            and not (prints_landmarks or has_image_output),
            "--landmarks: VOC cannot store landmarks; choose another --label-format",
        ),
        (args.inputs.count("-") > 1, "-: standard input can be read only once"),
        (args.crop == "-", "--crop -: crops cannot go to standard output; give a directory"),
        (
            args.output == "-" and (args.json or args.csv or args.center),
            "-o - uses standard output, so the faces cannot be printed too",
        ),
    ):
        if is_invalid:
            raise FacedetectError(message)
    require_redaction(args, "shape", "review")


def _parse_class_name(text: str) -> str:
    if not text.strip() or not text.isprintable():
        raise argparse.ArgumentTypeError(f"expected a name such as face, got {text!r}")
    return text.strip()
