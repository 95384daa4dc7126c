"""Make OUTPUT/images and OUTPUT/boxes.json from the CMU+MIT set's list of landmarks.

The images are those in the directories test, test-low and newtest, beside the list or in --images.
"""

import json
import re

import numpy as np
from common import OutputDirectory, make_parser, run_script, save_to_bytes

from facedetect.errors import FacedetectError
from facedetect.io.image_reader import read_picture
from facedetect.io.output_transaction import OutputTransaction

UPRIGHT_DIRECTORIES = "test", "test-low", "newtest"
# An image, then the x and y of the eyes, the nose, and the mouth's corner, center and other corner.
ROW_PATTERN = re.compile(r"([\w.-]+)\.gif((?:\s+-?[\d.]+){12})")
# The unit is the distance between the eyes, or from them to the mouth if that is longer.
BOX_WIDTH = 2.1
BOX_HEIGHT = 2.5
BOX_TOP_TO_EYES = 1.0


def compute_box(landmarks: np.ndarray) -> list[float]:
    """Return x, y, w and h in pixels for a face's (6, 2) landmarks."""
    eye_center = landmarks[:2].mean(axis=0)
    eye_distance = np.linalg.norm(landmarks[0] - landmarks[1])
    unit = max(eye_distance, np.linalg.norm(landmarks[4] - eye_center))
    relative_box = np.array([-BOX_WIDTH / 2, -BOX_TOP_TO_EYES, BOX_WIDTH, BOX_HEIGHT])
    return (np.r_[eye_center, 0, 0] + unit * relative_box).round(1).tolist()


def main() -> None:
    args = make_parser(__doc__).parse_args()
    root = args.images or args.source.parent
    paths = sorted(path for name in UPRIGHT_DIRECTORIES for path in (root / name).glob("*.gif"))
    if not paths:
        names = ", ".join(UPRIGHT_DIRECTORIES)
        raise FacedetectError(f"{root}: has no GIF files in {names}; give --images")
    boxes: dict[str, list[list[float]]] = {path.stem: [] for path in paths}
    text = re.sub("<[^>]*>", " ", args.source.read_text("latin-1"))
    for stem, numbers in ROW_PATTERN.findall(text):
        if stem in boxes:  # the list also covers the set of rotated faces
            boxes[stem].append(compute_box(np.array(numbers.split(), float).reshape(6, 2)))
    face_count = sum(map(len, boxes.values()))
    if not face_count:
        raise FacedetectError(f"{args.source}: lists no face in the images of {root}")

    labels_path = args.output / "boxes.json"
    labels = json.dumps(boxes).encode()
    with OutputTransaction(overwrite=args.overwrite, inputs=[args.source, *paths]) as transaction:
        transaction.check_path(labels_path, labels)
        images = OutputDirectory(args.output / "images", r"(.+)\.png", boxes, transaction)
        for path in paths:
            data = save_to_bytes(read_picture(path).convert("L"), "PNG")
            images.replace_files(path.stem, {f"{path.stem}.png": data})
        transaction.write_bytes(labels_path, labels)
    print(f"{args.output}: {len(paths):,} images, {face_count:,} faces")


if __name__ == "__main__":
    run_script(main)
