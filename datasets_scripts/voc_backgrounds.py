"""Make a directory of face-free images: those of PASCAL VOC without a person, gray and reduced."""

from common import (
    OutputDirectory,
    assign_unique_stems,
    iterate_images,
    make_parser,
    run_script,
    save_to_bytes,
)
from PIL import Image

from facedetect.datasets import read_photos
from facedetect.io.output_transaction import OutputTransaction


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--without", default="person", help="the class to exclude (person)")
    parser.add_argument("--size", type=int, default=360, help="the longer side in pixels (360)")
    args = parser.parse_args()
    if args.size < 1:
        parser.error(f"--size must be at least 1, got {args.size}")
    annotations = assign_unique_stems(
        read_photos(args.source, images=args.images, labels=[args.without])
    )
    inputs = [args.source, *(annotation.path for annotation in annotations.values())]
    with OutputTransaction(overwrite=args.overwrite, inputs=inputs) as transaction:
        output = OutputDirectory(args.output, r"(.+)\.webp", annotations, transaction)
        backgrounds = {}
        for stem, annotation in annotations.items():
            if len(annotation.boxes):
                output.replace_files(stem, {})  # a run with another --without may have kept it
            else:
                backgrounds[stem] = annotation
        for stem, _, image in iterate_images(backgrounds, "L"):
            image.thumbnail((args.size, args.size), Image.Resampling.LANCZOS)
            output.replace_files(stem, {f"{stem}.webp": save_to_bytes(image, "WEBP", quality=90)})
    print(f"{args.output}: {output.file_count:,} images")


if __name__ == "__main__":
    run_script(main)
