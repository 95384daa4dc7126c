"""facedetect's JSON lines as a dataset."""

import json

from facedetect.datasets import has_annotations, read_photos
from tests.helpers.annotations import (
    BOXES,
    make_json_line,
    read_boxes,
    write_file,
)


def test_only_the_first_frame_is_read_and_nearby_crops_stay_crops(tmp_path):
    write_file(tmp_path / "cut/a.png")
    record = json.loads(make_json_line("cut/a.png", BOXES, width=100, height=50))
    record["faces"][1]["frame"] = 1
    file = write_file(tmp_path / "faces.jsonl", json.dumps(record).encode("utf-16"))
    assert read_boxes(file) == [[[20, 40, 60, 80]]]
    write_file(file, json.dumps(record))
    assert not has_annotations(tmp_path / "cut")
    assert len(read_photos(tmp_path / "cut", format="jsonl")) == 1
