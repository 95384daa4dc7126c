"""Saving matplotlib figures."""

from PIL import Image

from facedetect.io.output_transaction import OutputTransaction
from facedetect.visualization.plots import save_figure


def test_a_figure_is_saved_in_the_format_of_its_suffix(tmp_path):
    path = tmp_path / "plot.jpg"
    with (
        OutputTransaction() as transaction,
        save_figure(path, transaction, rows=2, columns=3, panel_inches=(2, 1)) as axes,
    ):
        assert len(axes) == 6
    with Image.open(path) as image:
        assert (image.format, image.size) == ("JPEG", (540, 180))
