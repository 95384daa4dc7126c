"""The main command's implementation, separate from its options so that --help need not load it."""

import argparse
import io
import logging
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from facedetect.cli import EXIT_FAILURE, print_diagnostic
from facedetect.cli.options import make_detector, make_redaction_style
from facedetect.cli.progress import FileProgress
from facedetect.cli.showing import check_show_option, show_image
from facedetect.cli.stills_summary import RunSummary, format_count
from facedetect.detection.detector import Detector
from facedetect.detection.result import Result
from facedetect.errors import FacedetectError
from facedetect.io.discovery import find_images
from facedetect.io.output_transaction import OutputConflictError, OutputTransaction
from facedetect.jit.threads import get_cpu_count
from facedetect.processing import formatters
from facedetect.processing.image_outputs import ImageOutputWriter, survey_rerun
from facedetect.processing.images import ImageProcessor, ImageTask, ProcessedImage
from facedetect.processing.output_paths import STDIN, STDOUT, OutputPaths, is_single_file
lazy from facedetect.anonymization.manual_boxes import ManualBoxFile
lazy from facedetect.anonymization.review import ReviewWriter
lazy from facedetect.processing.executors import open_cluster_pool, open_local_pool
lazy from facedetect.processing.label_export import LabelExporter, get_default_label
lazy from facedetect.processing.ordered_map import map_in_order

EXIT_NO_FACE = 2

type _Formatter = Callable[[Result, list[str]], str]  # takes a result and its crops' paths
type _TaskMapper = Callable[[Iterable[ImageTask]], Iterable[ProcessedImage]]


def run_stills(args: argparse.Namespace) -> int:
    """Process the images that the main command's arguments name, and return the exit status."""
    for logger_name in ("PIL", "tifffile"):  # they also raise what they log about a damaged file
        logging.getLogger(logger_name).setLevel(logging.CRITICAL)
    is_batch = not is_single_file(args.inputs)
    if args.show:
        check_show_option(is_batch=is_batch)

    with closing(RunSummary(is_hiding=bool(args.hide), is_batch=is_batch)) as summary:
        with OutputTransaction(overwrite=args.overwrite) as transaction:
            run = _StillsRun(args, transaction, summary, is_batch=is_batch)
            run.process_inputs()
            run.finish_outputs()
            if summary.failure_count:
                transaction.abort()
            has_kept_outputs = summary.failure_count and (
                run.has_outputs_of_failed_inputs or transaction.pending_count
            )
        if not args.query:
            summary.print_lines()

    if has_kept_outputs:
        failures = format_count(summary.failure_count, "input")
        print_diagnostic(f"{failures} failed, so no existing file was replaced or deleted")
    if summary.failure_count:
        return EXIT_FAILURE
    return EXIT_NO_FACE if args.query and not summary.face_count else 0


class _StillsRun:
    """One run of the main command. The constructor makes every check that needs no detection."""

    def __init__(
        self,
        args: argparse.Namespace,
        transaction: OutputTransaction,
        summary: RunSummary,
        *,
        is_batch: bool,
    ) -> None:
        self._args = args
        self._transaction = transaction
        self._summary = summary
        self._is_batch = is_batch
        self.has_outputs_of_failed_inputs = False

        # Each core takes one image. With fewer images than cores, each image gets several threads.
        self._worker_count, thread_count = 1, args.jobs
        if is_batch:
            core_count = args.jobs or get_cpu_count()
            self._worker_count = len(list(islice(find_images(args.inputs), core_count))) or 1
            thread_count = core_count // self._worker_count
        detector_args = argparse.Namespace(
            **vars(args) | {"jobs": 1 if args.cluster else thread_count}
        )
        self._detector = make_detector(detector_args, high_recall=bool(args.hide))

        self._paths = OutputPaths(args.inputs, args.output, args.crop)
        self._find_sources = partial(find_images, args.inputs, skip=self._paths.nested_directories)
        if args.output or args.crop or args.review or args.labels:
            transaction.add_inputs(
                sys.stdin.fileno() if source == STDIN else source for source in self._find_sources()
            )
        self._manual_boxes = self._read_manual_boxes() if args.faces else None
        self._review = self._make_review_writer() if args.review else None
        self._probe_sources: list[str] = []
        if is_batch and (args.output or args.crop) and not args.overwrite:
            has_new_inputs, self._probe_sources = survey_rerun(self._find_sources(), self._paths)
            if self._review and has_new_inputs:
                self._review.check_existing()
        self._labels = (
            _make_label_exporter(args, self._detector, transaction) if args.labels else None
        )
        self._writer = ImageOutputWriter(self._paths, transaction)
        self._paths.create_directories()

    def process_inputs(self) -> None:
        """Process each input, write its outputs, and print its result.

        Raises:
            OutputConflictError: At the first existing file that may not be replaced or deleted.
        """
        args = self._args
        with ExitStack() as stack:
            map_tasks = self._start_workers(stack)
            self._check_probe_sources(map_tasks)
            shows_progress = self._is_batch and not args.query
            progress = FileProgress(self._find_sources() if shows_progress else None)
            stack.callback(progress.close)
            format_result = _start_formatter(args, self._detector, is_batch=self._is_batch)

            sources = self._find_sources(on_unsupported=self._summary.add_unsupported)
            for processed in map_tasks(map(self._make_task, sources)):
                result, crop_paths = self._write_outputs(processed)
                _print_result(result, format_result(result, crop_paths), progress)
                self._summary.add_result(result)
                if args.show and processed.encoded_image:
                    show_image(processed.encoded_image)
        sys.stdout.flush()  # a closed pipe must fail the run before the transaction commits

        if not self._summary.image_count:
            message = f"{' '.join(args.inputs)}: no images found"
            unsupported = self._summary.format_unsupported()
            raise FacedetectError(f"{message}; {unsupported}" if unsupported else message)

    def finish_outputs(self) -> None:
        """Write the outputs that cover the whole batch, and add notes to the summary."""
        if self._args.hide:
            has_failed = self._summary.failure_count > 0
            for path in self._writer.find_unwritten_images(has_failed=has_failed):
                self._summary.add_note(f"not written by this run, and may show faces: {path}")
        if self._review:
            self._summary.add_note(self._review.save())
        if self._labels:
            for line in self._labels.finish():
                self._summary.add_note(line)

    def _read_manual_boxes(self) -> ManualBoxFile:
        first_input = self._args.inputs[0]
        directory = first_input if os.path.isdir(first_input) else os.path.dirname(first_input)
        manual_boxes = ManualBoxFile(self._args.faces, directory or ".")
        manual_boxes.check_entries_match(self._find_sources())
        self._transaction.add_inputs(manual_boxes.source_paths)
        return manual_boxes

    def _make_review_writer(self) -> ReviewWriter:
        args = self._args
        inputs = [*args.inputs, args.faces] if args.faces else args.inputs
        output = args.output if self._paths.output_format else None
        if self._paths.output_directory:
            output = os.path.join(self._paths.output_directory, "")
        return ReviewWriter(args.review, inputs, output, self._transaction, incremental=True)

    def _start_workers(self, stack: ExitStack) -> _TaskMapper:
        """Return a function that processes tasks in order, on workers that `stack` will stop."""
        args = self._args
        processor = _make_processor(args, self._detector, self._paths.output_format)
        if args.cluster:
            executor, thread_count = stack.enter_context(open_cluster_pool(args.cluster))
            worker_count = args.jobs or thread_count
        elif (worker_count := self._worker_count) > 1:
            self._detector.detect(np.zeros((64, 64), np.uint8))  # workers inherit loaded kernels
            executor = stack.enter_context(open_local_pool(worker_count))
        else:
            return partial(map, processor)
        return lambda tasks: stack.enter_context(
            closing(map_in_order(processor, tasks, executor, worker_count))
        )

    def _make_task(self, source: str) -> ImageTask:
        boxes = self._manual_boxes.get_image_boxes(source) if self._manual_boxes else None
        return ImageTask(sys.stdin.buffer.read() if source == STDIN else source, boxes)

    def _check_probe_sources(self, map_tasks: _TaskMapper) -> None:
        """Raise OutputConflictError if a probe's outputs differ from its earlier ones."""
        probes = map_tasks(map(self._make_task, self._probe_sources))
        for source, processed in zip(self._probe_sources, probes, strict=True):
            try:
                if not processed.result.error:
                    self._writer.check(source, processed)
            except OutputConflictError:
                raise
            except FacedetectError:
                continue  # reported when the batch reaches this input

    def _write_outputs(self, processed: ProcessedImage) -> tuple[Result, list[str]]:
        """Write one input's outputs. Return its result, or the error, and its crops' paths."""
        result = processed.result
        source = result.file or STDIN
        error = result.error
        if error and source == STDIN:
            error = error.replace("image data", "standard input", 1)
        if not error:  # a failed input gets no labels, since empty ones would mean "background"
            try:
                crop_paths = self._writer.write(source, processed)
                if self._labels:
                    self._labels.add(result)
                if self._review:
                    self._review.add(processed.tiles)
                return replace(result, file=source), crop_paths
            except OutputConflictError:
                raise
            except FacedetectError as write_error:
                error = str(write_error)
        existing_paths = self._paths.find_existing_outputs(source)
        if any(not self._transaction.is_input(path) for path in existing_paths):
            self.has_outputs_of_failed_inputs = True
        return Result(source, error=error), []


def _make_processor(
    args: argparse.Namespace, detector: Detector, output_format: str | None
) -> ImageProcessor:
    return ImageProcessor(
        detector=detector,
        base_directory=os.getcwd(),
        face_selection=args.only,
        encodes_output=bool(args.output or args.show),
        output_format=output_format,
        redaction_style=make_redaction_style(args) if args.hide else None,
        review=bool(args.review),
        scores=args.debug,
        landmarks=args.landmarks,
        crop=bool(args.crop),
        align=args.align,
        margin=args.margin,
        size=args.size,
    )


def _make_label_exporter(
    args: argparse.Namespace, detector: Detector, transaction: OutputTransaction
) -> LabelExporter:
    label = args.label or get_default_label(args.model, has_landmarks=detector.model.has_landmarks)
    label_format = args.label_format or "labelme"
    return LabelExporter(
        args.labels, args.inputs, label_format, label, transaction, pose=args.landmarks
    )


def _start_formatter(args: argparse.Namespace, detector: Detector, *, is_batch: bool) -> _Formatter:
    """Print the output format's header, if it has one, and return its formatter."""
    if args.query or args.output == STDOUT:
        return lambda *_: ""
    if args.json:
        return partial(formatters.format_json_line, angles=detector.any_angle)
    if args.csv:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        columns = formatters.get_csv_columns(
            angles=detector.any_angle, landmarks=args.landmarks, crops=bool(args.crop)
        )
        print(*columns, sep=",")
        return partial(formatters.format_csv_rows, columns=columns)
    return lambda result, _: formatters.format_plain_lines(
        result, centers=args.center, with_path=is_batch
    )


def _print_result(result: Result, text: str, progress: FileProgress) -> None:
    if result.error:
        progress.clear()
        print_diagnostic(result.error)
    if text:
        if sys.stdout.isatty():
            progress.clear()
        print(text, end="", flush=True)
    progress.advance()
