"""The contact sheets of misses and false positives."""

from PIL import Image

from facedetect.evaluation.error_sheets import make_false_positive_sheet, make_miss_sheet
from tests.helpers.evaluations import BOX_A, BOX_B, BOX_C, BOX_D, BOX_E, make_evaluation

RED = (255, 0, 0)
GREEN = (0, 255, 0)
BLUE = (0, 0, 255)
YELLOW = (255, 255, 0)
CYAN = (0, 255, 255)


def get_thumbnail_colors(sheet):
    """Return the center color of each thumbnail in a sheet of two."""
    return [sheet.getpixel((sheet.width * quarter // 4, 64)) for quarter in (1, 3)]


def test_sheets_show_the_worst_errors_first(tmp_path):
    image = Image.new("RGB", (350, 150))
    boxes_by_color = {RED: BOX_A, GREEN: BOX_B, BLUE: BOX_C, YELLOW: BOX_D, CYAN: BOX_E}
    for color, (x, y, w, h) in boxes_by_color.items():
        image.paste(color, (x, y, x + w, y + h))
    image.save(path := tmp_path / "a.png")
    detections = [(BOX_A, 0.9), (BOX_B, 0.3), (BOX_D, 0.6), (BOX_E, 0.8)]
    evaluation = make_evaluation(path, [BOX_A, BOX_B, BOX_C], detections)
    assert get_thumbnail_colors(make_false_positive_sheet(evaluation)) == [CYAN, YELLOW]
    assert get_thumbnail_colors(make_miss_sheet(evaluation)) == [BLUE, GREEN]
