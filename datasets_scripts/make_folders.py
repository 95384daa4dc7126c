"""Make OUTPUT/faces and OUTPUT/non-faces from images with boxes.

faces/ gets a crop of each box that lies entirely inside its image. non-faces/ gets the images
without a box, and from the others the regions beside, above and below all their boxes.
"""

import numpy as np
from common import (
    OutputDirectory,
    assign_unique_stems,
    iterate_images,
    make_parser,
    run_script,
    save_to_bytes,
)

from facedetect.datasets import Photo, read_photos
from facedetect.io.output_transaction import OutputTransaction

MIN_BACKGROUND_SIZE = 64  # pixels, on the shorter side

type Region = tuple[int, int, int, int]  # left, top, right and bottom, in pixels


def get_corners(annotation: Photo) -> np.ndarray:
    """Return the boxes as (n, 4) integer left, top, right and bottom."""
    top_left, sizes = annotation.boxes[:, :2], annotation.boxes[:, 2:]
    return np.hstack([top_left, top_left + sizes]).round().astype(int)


def find_face_regions(annotation: Photo, width: int, height: int, min_size: int) -> list[Region]:
    """Return the boxes that are not ignored, lie inside the image, and are `min_size` or taller."""
    corners = get_corners(annotation)
    top_left, bottom_right = corners[:, :2], corners[:, 2:]
    is_inside = (top_left >= 0).all(axis=1) & (bottom_right <= (width, height)).all(axis=1)
    is_large = (bottom_right - top_left >= (1, max(min_size, 1))).all(axis=1)
    return list(map(tuple, corners[is_inside & is_large & ~annotation.ignored].tolist()))


def find_background_regions(annotation: Photo, width: int, height: int) -> list[Region]:
    """Return regions that overlap neither a box nor each other."""
    corners = get_corners(annotation)
    if not len(corners):
        return [(0, 0, width, height)]
    left, top = np.clip(corners[:, :2].min(axis=0), 0, (width, height)).tolist()
    right, bottom = np.clip(corners[:, 2:].max(axis=0), 0, (width, height)).tolist()
    regions = [
        (0, 0, left, height),
        (right, 0, width, height),
        (left, 0, right, top),
        (left, bottom, right, height),
    ]
    return [
        (x0, y0, x1, y1)
        for x0, y0, x1, y1 in regions
        if min(x1 - x0, y1 - y0) >= MIN_BACKGROUND_SIZE
    ]


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--label", action="append", help="the class to crop; may be repeated")
    parser.add_argument("--min-size", type=int, default=20, help="a crop's minimum height (20)")
    args = parser.parse_args()
    annotations = assign_unique_stems(
        read_photos(args.source, images=args.images, labels=args.label)
    )
    inputs = [args.source, *(annotation.path for annotation in annotations.values())]
    with OutputTransaction(overwrite=args.overwrite, inputs=inputs) as transaction:
        faces = OutputDirectory(args.output / "faces", r"(.+)_\d+\.png", annotations, transaction)
        backgrounds = OutputDirectory(
            args.output / "non-faces", r"(.+)_\d+\.jpg", annotations, transaction
        )
        for stem, annotation, image in iterate_images(annotations, "RGB"):
            regions = find_face_regions(annotation, *image.size, args.min_size)
            files = {
                f"{stem}_{index}.png": save_to_bytes(image.crop(region), "PNG")
                for index, region in enumerate(regions)
            }
            faces.replace_files(stem, files)
            regions = find_background_regions(annotation, *image.size)
            files = {
                f"{stem}_{index}.jpg": save_to_bytes(image.crop(region), "JPEG", quality=95)
                for index, region in enumerate(regions)
            }
            backgrounds.replace_files(stem, files)
    for directory in faces, backgrounds:
        print(f"{directory.path}: {directory.file_count:,} images")


if __name__ == "__main__":
    run_script(main)
