"""Making small datasets in each annotation format."""

import json

import numpy as np
from PIL import ExifTags, Image

from facedetect.datasets import has_annotations, read_photos

BOXES = [[10, 20, 30, 40], [100, 10, 50, 60]]
STEM = "café 1"
POINTS = [[-0.5, 30], [32, 31], [25.5, 40], [19, 50], [31, 51]]
RETINAFACE_POINTS = "".join(f"{x} {y} 0.0 " for x, y in POINTS) + "0.9"


def make_voc_xml(objects, *, filename=f"{STEM}.JPG", size=(200, 100)):
    items = "".join(
        f"<object><name>{name}</name><difficult>{difficult}</difficult>"
        "<part><name>hand</name><bndbox><xmin>1</xmin></bndbox></part>"
        f"<bndbox><xmin>{x + 1}</xmin><ymin>{y + 1}</ymin>"
        f"<xmax>{x + w}</xmax><ymax>{y + h}</ymax></bndbox></object>\n"
        for name, difficult, (x, y, w, h) in objects
    )
    return (
        f"<annotation>\n<filename>{filename}</filename>\n"
        f"<size><width>{size[0]}</width><height>{size[1]}</height></size>\n{items}</annotation>\n"
    )


def make_shape(kind, *points, label="face", group=None):
    return {"label": label, "points": points, "group_id": group, "shape_type": kind}


def make_labelme_json(*shapes, image=f"{STEM}.JPG"):
    return json.dumps({"shapes": shapes, "imagePath": image, "imageData": None}, indent=1)


def make_json_line(file, boxes, **fields):
    faces = [dict(zip("xywh", box, strict=True)) for box in boxes]
    return json.dumps({"file": file, **fields, "faces": faces}) + "\n"


def make_coco_json(name, boxes, **size):
    items = [{"image_id": 1, "category_id": 1, "bbox": box} for box in boxes]
    content = {"info": "x" * 100_000, "categories": [{"id": 1, "name": "face"}]}
    return json.dumps(
        content | {"images": [{"id": 1, "file_name": name, **size}], "annotations": items}
    )


SAMPLES = {  # the annotation file, the directory of its images, and the file's text
    "wider": (
        "wider_face_split/wider_face_train_bbx_gt.txt",
        "WIDER_train/images",
        f"{STEM}.JPG\n3\n10 20 30 40 2 0 0 0 1 0\n5 5 0 -3 0 0 0 0 0 0\n100 10 50 60 0 0 0 0 0 1\n",
    ),
    "renamed wider": ("faces.txt", "images", f"{STEM}.JPG\n2\n10 20 30 40\n100 10 50 60\n"),
    "fddb": (
        "FDDB-folds/fold.txt",
        "originalPics",
        f"{STEM}\n2\n20 15 {np.pi / 2} 25 40  1\n25 30 0 125 40  1\n",
    ),
    "retinaface": (
        "train/label.txt",
        "train/images",
        f"# {STEM}.JPG\n10 20 30 40 {RETINAFACE_POINTS}\n100 10 50 60{' -1.0' * 15} 0.2\n",
    ),
    "voc": (f"Annotations/{STEM}.xml", "JPEGImages", make_voc_xml([("face", 0, b) for b in BOXES])),
    "yolo": (
        f"labels/train/{STEM}.txt",
        "images/train",
        "0 0.125 0.4 0.15 0.4\n0 0.625 0.4 0.25 0.6\n",
    ),
    "yolo beside": (f"{STEM}.txt", ".", "0 .125 0.4 1.5e-1 0.4\n0 0.625 0.4 0.25 0.6"),
    "info": ("positives.txt", "img", f"img\\{STEM}.JPG  2  10 20 30 40  100 10 50 60\n"),
    "coco": (
        "annotations/instances_val.json",
        "val",
        json.dumps(
            {
                "images": [{"id": 7, "file_name": f"{STEM}.JPG"}],
                "categories": [{"id": 0, "name": "unused"}, {"id": 1, "name": "face"}],
                "annotations": [{"image_id": 7, "category_id": 1, "bbox": box} for box in BOXES],
            },
            indent=1,
        ),
    ),
    "json": ("boxes.json", "images", json.dumps({STEM: BOXES}, indent=1)),
    "labelme": (
        f"marked/{STEM}.json",
        "photos",
        make_labelme_json(
            make_shape("rectangle", [40, 20], [10, 60]),
            make_shape("polygon", [100, 30], [120, 10], [150, 70]),
            image=f"..\\photos\\{STEM}.JPG",
        ),
    ),
    "jsonl": (
        "faces.jsonl",
        "photos",
        '{"file": "b.jpg", "error": "empty"}\n' + make_json_line(f"photos/{STEM}.JPG", BOXES),
    ),
}


def write_file(path, content=None):
    """Write text or bytes to `path`, or by default a black 200x100 image."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if content is None:
        Image.new("L", (200, 100)).save(path)
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write_dataset(directory, format, transform=str):
    """Write one of SAMPLES, and return the paths of its annotation file and its image."""
    file, images, text = SAMPLES[format]
    return write_file(directory / file, transform(text)), write_file(
        directory / images / f"{STEM}.JPG"
    )


def read_boxes(path, **options):
    assert has_annotations(path)
    return [photo.boxes.round(6).tolist() for photo in read_photos(path, **options)]


def write_coco_file(path, items, *, image=None, categories=None, **fields):
    """Write a COCO file for a.jpg. Each of `items` defaults to image 1 and category 1."""
    content = {
        "images": [{"id": 1, "file_name": "a.jpg", **(image or {})}],
        "categories": categories or [{"id": 1, "name": "face"}],
        "annotations": [{"image_id": 1, "category_id": 1} | item for item in items],
    }
    return write_file(path, json.dumps(content | fields))


def write_rotated_image(path, orientation=6):
    """Write an image that is 200x100 when upright, and stored as 100x200."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.new("L", (100, 200)).save(path, exif=exif)
