"""Find the faces in every frame of a video file. Prints "frame id x y w h" for each.

examples:
  facedetect video clip.mov --json
  facedetect video clip.mov -o boxes.mp4
  facedetect video clip.mov --crop faces/ --align --size 112
  facedetect video clip.mov --blur -o anonymous.mp4
  facedetect video clip.mov --blur -o draft.mp4 --review check/ --json > faces.jsonl
  facedetect video clip.mov --blur -o anonymous.mp4 --faces faces.jsonl --keep 3
"""

import argparse
import sys
from contextlib import ExitStack, closing
from functools import partial

from facedetect.cli import print_diagnostic
from facedetect.cli.frame_output import add_frame_options, check_landmarks_option, print_frame
from facedetect.cli.options import (
    add_review_options,
    make_detector,
    make_redaction_style,
    parse_crop_size,
    parse_positive_integer,
    require_redaction,
)
from facedetect.cli.progress import make_progress_bar
from facedetect.cli.signals import defer_interrupts
from facedetect.errors import FacedetectError
lazy from facedetect.anonymization.high_recall import DetectorFactory, make_high_recall_factory
lazy from facedetect.anonymization.manual_boxes import ManualBoxes, ManualBoxFile
lazy from facedetect.anonymization.review import ReviewWriter
lazy from facedetect.anonymization.summary import VideoSummary
lazy from facedetect.io.output_transaction import OutputTransaction
lazy from facedetect.io.video_reader import VideoReader
lazy from facedetect.io.video_writer import VideoWriter, check_video_output
lazy from facedetect.processing.video import process_video
lazy from facedetect.processing.video_crops import VideoCropWriter
lazy from facedetect.visualization.cropping import crop_face


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `facedetect video`."""
    parser.add_argument("file", metavar="FILE", help="a video in any common format")
    add_frame_options(parser, "0.25 to crop, 0 to align, 0.35 to hide")
    cropping = parser.add_argument_group("cropping")
    cropping.add_argument(
        "--crop", metavar="DIR", help="save each face of each frame at full resolution"
    )
    cropping.add_argument(
        "--align", action="store_true", help="align the crops' landmarks to fixed positions"
    )
    cropping.add_argument(
        "--size", type=parse_crop_size, metavar="N|WxH", help="resize the crops to this many pixels"
    )
    reviewing = parser.add_argument_group("checking and correcting")
    add_review_options(reviewing.add_argument)
    reviewing.add_argument(
        "--keep",
        type=lambda text: [parse_positive_integer(item.strip()) for item in text.split(",")],
        action="extend",
        metavar="ID,...",
        help="leave these tracks visible; --review shows their ids",
    )


def run(args: argparse.Namespace) -> int:
    """Run the command, and return its exit status."""
    _check_arguments(args)
    inputs = [args.file, args.faces] if args.faces else [args.file]
    summary = VideoSummary(args.keep or ())
    messages: list[str] = []
    with (
        OutputTransaction(overwrite=args.overwrite, inputs=inputs) as transaction,
        closing(VideoReader(args.file, threads=args.jobs)) as reader,
        ExitStack() as stack,
    ):
        if args.output is not None:
            check_video_output(args.output, transaction)
        face_source = _make_face_source(args, transaction)
        review = (
            ReviewWriter(args.review, inputs, args.output, transaction) if args.review else None
        )
        crops = _make_crop_writer(args, transaction) if args.crop else None
        # Inside the transaction, so that an interrupted run replaces nothing.
        should_stop = stack.enter_context(defer_interrupts())
        writer = None
        if args.output:
            writer = VideoWriter.from_reader(reader, args.output, transaction)
            stack.callback(writer.close)
        progress_bar = stack.enter_context(
            make_progress_bar(total=reader.estimated_frame_count or None, unit=" frames")
        )
        results = process_video(
            reader,
            face_source,
            writer=writer,
            hide=make_redaction_style(args) if args.hide else None,
            kept_ids=args.keep or (),
            review=review,
            crops=crops,
            landmarks=args.landmarks,
            should_stop=should_stop,
        )
        for result in stack.enter_context(closing(results)):
            if args.json or not args.output:
                if sys.stdout.isatty():
                    progress_bar.clear()
                print_frame(result, args)
            progress_bar.update()
            if args.hide:
                summary.add_frame(result)
        if args.hide:
            messages += summary.format_lines()
        if review:
            messages.append(review.save())
    for message in messages:
        print_diagnostic(message)
    return 0


def _check_arguments(args: argparse.Namespace) -> None:
    for option in "review", "faces", "crop":
        if getattr(args, option) == "":
            raise FacedetectError(f"--{option}: the path is empty")
    for is_invalid, message in (
        (args.hide and not args.output, f"--{args.hide} needs -o, the output file"),
        (args.hide and args.crop, f"--{args.hide} with --crop would save the faces it hides"),
        (args.crop == "-", "--crop -: crops cannot go to standard output; name a directory"),
        (args.align and not args.crop, "--align needs --crop, the output directory"),
        (args.size and not args.crop, "--size needs --crop (--min-size sets the smallest face)"),
        (
            args.margin is not None and not (args.crop or args.hide),
            "--margin needs --crop or --blur",
        ),
    ):
        if is_invalid:
            raise FacedetectError(message)
    require_redaction(args, "shape", "review", "keep")
    check_landmarks_option(args, has_window=False)


def _make_face_source(
    args: argparse.Namespace, transaction: OutputTransaction
) -> DetectorFactory | ManualBoxes:
    if args.faces:
        manual_boxes = ManualBoxFile(args.faces)
        transaction.add_inputs(manual_boxes.source_paths)
        return manual_boxes.get_video_boxes()
    if args.hide:
        return make_high_recall_factory(partial(make_detector, args, high_recall=True))
    detector = make_detector(args)
    return lambda *_: detector


def _make_crop_writer(args: argparse.Namespace, transaction: OutputTransaction) -> VideoCropWriter:
    crop = partial(
        crop_face,
        margin=args.margin,
        size=args.size,
        upright=bool(args.any_angle),
        align=args.align,
    )
    return VideoCropWriter(args.crop, args.file, crop, transaction)
