"""Visualize what a model has learned.

  facedetect explain default
  facedetect explain default photo.jpg
  facedetect explain my.npz -o plots/

Plots the first features over the mean object, each boosting round's error and vote weight, the
training and held-out errors with their bound, the stage sizes, and the fraction of windows that
survive each stage. With an image, it also draws the windows that survive each stage in that image.
"""

import argparse
from pathlib import Path

from facedetect.cli import print_diagnostic
from facedetect.cli.options import add_overwrite_option
from facedetect.io.paths import escape_control_characters
lazy from facedetect.visualization.explain import explain


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `facedetect explain`."""
    add = parser.add_argument
    add("model", metavar="MODEL", help="default, fast, a trained .npz or an OpenCV .xml")
    add("image", nargs="?", metavar="PHOTO", help="an image in which to trace the windows")
    add("-o", "--output", metavar="DIR", help="the output directory (default: MODEL-explained)")
    add_overwrite_option(add)


def run(args: argparse.Namespace) -> int:
    """Run `facedetect explain`, and return the exit status."""
    output_directory = args.output or f"{Path(args.model).stem}-explained"
    paths = explain(args.model, output_directory, photo=args.image, overwrite=args.overwrite)
    for path in filter(None, paths.values()):
        print(escape_control_characters(str(path)))
    if omitted_names := [name for name, path in paths.items() if path is None]:
        print_diagnostic(
            f"{args.model}: has no training history; not drawn: {', '.join(omitted_names)}"
        )
    return 0
