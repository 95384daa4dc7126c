"""Contact sheets: grids of captioned images, and thumbnails of boxes to fill them."""

import math
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

THUMBNAIL_SIZE = 128  # pixels per side
COLUMN_COUNT = 10
THUMBNAILS_PER_SHEET = 60
_MAX_CAPTION_LENGTH = 60  # characters per line; bounds the time spent measuring a long path


def make_thumbnail(
    image: Image.Image,
    box: Sequence[float],
    *,
    size: int = THUMBNAIL_SIZE,
    context: float = 1.8,
    outline: str = "#40ff60",
) -> Image.Image:
    """Return a square RGB thumbnail of a box and its surroundings, with the box outlined.

    Args:
        image: The source image. Any area outside it is filled with gray.
        box: x, y, width and height in pixels of `image`.
        size: Side of the thumbnail in pixels.
        context: Side of the region shown, as a multiple of the box's longer side.
        outline: Color of the box.
    """
    x, y, width, height = box
    side = context * max(width, height, 1)
    scale = size / side
    left = round(x + (width - side) / 2)
    top = round(y + (height - side) / 2)
    crop_left, crop_top = max(left, 0), max(top, 0)
    crop_right = min(math.ceil(left + side), image.width)
    crop_bottom = min(math.ceil(top + side), image.height)

    thumbnail = Image.new("RGB", (size, size), "gray")
    if crop_left < crop_right and crop_top < crop_bottom:
        region = image.crop((crop_left, crop_top, crop_right, crop_bottom)).convert("RGB")
        region = region.resize([math.ceil(length * scale) for length in region.size])
        offset = round((crop_left - left) * scale), round((crop_top - top) * scale)
        thumbnail.paste(region, offset)

    box_left, box_top = round((x - left) * scale), round((y - top) * scale)
    box_right = box_left + max(round(width * scale) - 1, 0)
    box_bottom = box_top + max(round(height * scale) - 1, 0)
    corners = box_left, box_top, box_right, box_bottom
    draw = ImageDraw.Draw(thumbnail)
    draw.rectangle(corners, outline="black", width=2)  # visible on a light background
    draw.rectangle(corners, outline=outline)
    return thumbnail


def make_contact_sheet(
    images: Sequence[Image.Image],
    captions: Sequence[str] = (),
    *,
    column_count: int = COLUMN_COUNT,
    gap: int = 4,
    font_size: int = 12,
) -> Image.Image:
    """Return an RGB grid of `images` in row-major order, or the word "none" if there are none.

    Args:
        images: The cells' contents. Every cell is as large as the largest image.
        captions: Empty, or the text below each image. A line that is wider than its cell loses
            its start, since the end of a path is the informative part.
        column_count: Maximum number of images per row.
        gap: Pixels between cells.
        font_size: Caption height in pixels.
    """
    if not images:
        images, captions = [Image.new("RGB", (THUMBNAIL_SIZE, 1), "white")], ["none"]
    image_width = max(image.width for image in images)
    image_height = max(image.height for image in images)
    line_height = font_size + 4
    line_count = max((len(caption.split("\n")) for caption in captions), default=0)
    cell_width = image_width + gap
    cell_height = image_height + line_count * line_height + gap
    row_count = math.ceil(len(images) / column_count)

    sheet_size = min(len(images), column_count) * cell_width, row_count * cell_height
    sheet = Image.new("RGB", sheet_size, "white")
    draw = ImageDraw.Draw(sheet)
    font = ImageFont.load_default(font_size)
    for index, image in enumerate(images):
        row, column = divmod(index, column_count)
        x, y = column * cell_width, row * cell_height
        sheet.paste(image, (x, y))
        for line_index, line in enumerate(captions[index].split("\n") if captions else ()):
            text = format_caption_line(line)[-_MAX_CAPTION_LENGTH:]
            while font.getlength(text) > image_width:
                text = text[1:]
            draw.text((x, y + image_height + line_index * line_height), text, "black", font)
    return sheet


def format_caption_line(text: str) -> str:
    """Return `text` as one line of ASCII, which is all that the default font contains."""
    return " ".join(text.encode("ascii", "replace").decode().split())
