"""Draw the figures of how-it-works.md.

    facedetect cascades
    python docs/how-it-works/draw.py cbcl/face cbcl/non-face --overwrite

The directories hold crops of one size: the page uses the training set of MIT's CBCL Face Database
1. Only the curves of bound.png depend on them. The only photograph shown is the sample image.
"""

import argparse
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from PIL import Image

import facedetect
from facedetect.detection.detector import SearchConfig
from facedetect.detection.pipeline import Pipeline
from facedetect.features.haar import sample_haar_features
from facedetect.features.patches import BORDER_PLANE, extract_patches
from facedetect.imaging.pyramid import make_octaves
from facedetect.io.output_transaction import OutputTransaction
from facedetect.model.serialization import load_model
from facedetect.model.types import Model
from facedetect.visualization.model_plots import MODEL_PLOTS
from facedetect.visualization.plots import encode_figure, save_figure
from facedetect.visualization.scan_features import draw_first_features
from facedetect.visualization.survivors import draw_survivor_frames, make_survivor_sheet

OUTPUT_DIRECTORY = Path(__file__).parent
SAMPLE_IMAGE_PATH = OUTPUT_DIRECTORY.parent / "astronaut.jpg"
STOCK_CASCADE = "haarcascade_frontalface_default.xml"
ORANGE = "#ff7800"
BLUE = "#0078ff"
HAAR_SHAPES = {
    "two, side by side": [[0, 1]],
    "two, stacked": [[0], [1]],
    "three, side by side": [[0, 1, 0]],
    "three, stacked": [[0], [1], [0]],
    "four": [[1, 0], [0, 1]],
}
# Rows of x, y, w, h and weight in a 24x24 window, approximated from the paper's description.
PAPER_FEATURES = {
    "the paper's first:\neyes against cheeks": [(4, 7, 16, 4, -1), (4, 11, 16, 4, 1)],
    "the paper's second:\nnose against eyes": [(6, 7, 12, 4, -1), (10, 7, 4, 4, 3)],
}
LANDMARK_NAMES = "eye", "other eye", "nose", "mouth corner", "other corner"
PLANE_NAMES = {0: "grey", 1: "|R − B|", 2: "2G − R − B", BORDER_PLANE: "image border"}


def draw_integral_image(transaction: OutputTransaction) -> None:
    """Draw a rectangle's sum in a small image and in its integral image."""
    pixels = np.random.default_rng(3).integers(1, 10, (5, 6))
    sums = np.pad(pixels.cumsum(0).cumsum(1), ((1, 0), (1, 0)))
    left, top, right, bottom = 2, 1, 5, 4
    corners = {"A": (left, top), "B": (right, top), "C": (left, bottom), "D": (right, bottom)}
    path = OUTPUT_DIRECTORY / "integral.png"
    with save_figure(path, transaction, columns=2, panel_inches=(4.6, 4.1)) as panels:
        for panel in panels:
            panel.set(xlim=(-0.5, 6.5), ylim=(5.5, -0.5), aspect=1)
            panel.set_axis_off()
            panel.hlines(range(6), 0, 6, "0.8", lw=1)
            panel.vlines(range(7), 0, 5, "0.8", lw=1)
            panel.add_patch(Rectangle((left, top), 3, 3, color=ORANGE, alpha=0.3))
        for (y, x), value in np.ndenumerate(pixels):
            panels[0].text(x + 0.5, y + 0.5, str(value), ha="center", va="center")
        for (y, x), value in np.ndenumerate(sums):
            outline: dict = {"ec": BLUE, "lw": 2} if (x, y) in corners.values() else {"ec": "white"}
            circle = {"boxstyle": "circle", "fc": "white", **outline}
            panels[1].text(x, y, str(value), ha="center", va="center", bbox=circle)
        for name, (x, y) in corners.items():
            panels[1].text(x + 0.3, y - 0.3, name, color=BLUE, weight="bold", size=12)
        a, b, c, d = (sums[y, x] for x, y in corners.values())
        panels[0].set_title(f"Pixels\nthe nine sum to {pixels[top:bottom, left:right].sum()}")
        panels[1].set_title(
            f"Integral image\nD − B − C + A = {d} − {b} − {c} + {a} = {d - b - c + a}"
        )


def draw_haar_features(transaction: OutputTransaction) -> None:
    """Draw the five Haar shapes, and the first features of the paper and of OpenCV on a face."""
    gray = Image.open(SAMPLE_IMAGE_PATH).convert("L")
    classifier = facedetect.CascadeClassifier(STOCK_CASCADE)
    x, y, w, h = np.array(classifier.detectMultiScale(np.array(gray), 1.1, 8))[0]
    face = np.array(gray.resize((24, 24), box=(x, y, x + w, y + h)))
    model = replace(load_model(STOCK_CASCADE), training={"mean_object": face.tolist()})
    colors = np.array([(80, 160, 255), (255, 160, 80)])
    images = {title: colors[np.array(cells)] for title, cells in HAAR_SHAPES.items()}
    images["a 24×24 window"] = np.array(Image.fromarray(face).convert("RGB"))
    for title, rows in PAPER_FEATURES.items():
        table = np.array([[*rows, (0,) * 5]])
        scan = replace(model.scan, rectangles=table[..., :4], weights=table[..., 4])
        images[title] = np.array(draw_first_features(model.replace_step(0, scan), 1)[0][0])
    for ordinal, (image, _) in zip(("first", "second"), draw_first_features(model, 2), strict=True):
        images[f"OpenCV's {ordinal}"] = np.array(image)
    path = OUTPUT_DIRECTORY / "haar.png"
    with save_figure(path, transaction, rows=2, columns=5, panel_inches=(1.9, 2.1)) as panels:
        for panel, (title, image) in zip(panels, images.items(), strict=True):
            panel.imshow(image, extent=(0, 1, 0, 1), interpolation="nearest")
            if title in HAAR_SHAPES:
                panel.set(xlim=(-0.25, 1.25), ylim=(-0.25, 1.25))
            panel.set_title(title, size=10)
            panel.set_axis_off()


def draw_reweighting(transaction: OutputTransaction) -> None:
    """Draw three rounds of AdaBoost on ten points, and the resulting classifier."""
    points = np.array(
        [[1, 2], [2, 7], [4, 8], [6, 9], [7, 7], [4, 2], [5, 5], [7, 3], [9, 8], [9, 1]]
    )
    labels = np.repeat([1, -1], 5)
    grid = np.stack(np.meshgrid(*[np.linspace(0, 10, 201)] * 2), axis=-1).reshape(-1, 2)

    def draw_panel(panel: Axes, compute_scores: Callable, weights: np.ndarray, title: str) -> None:
        is_positive = compute_scores(grid).reshape(201, 201, 1) > 0
        regions = np.where(is_positive, (255, 228, 204), (204, 228, 255))
        panel.imshow(regions, origin="lower", extent=(0, 10, 0, 10))
        edge_colors = np.where(compute_scores(points) * labels < 0, "black", "none").tolist()
        colors = np.where(labels > 0, ORANGE, BLUE)
        x, y = points.T
        panel.scatter(x, y, s=2000 * weights, c=colors, edgecolors=edge_colors, linewidths=2.5)
        panel.set(title=title, xticks=[], yticks=[])

    model = facedetect.AdaBoost(3).fit(points, labels)
    rounds = zip(model.stumps, model.errors, model.alphas, strict=True)
    weights = np.full(10, 0.1)
    path = OUTPUT_DIRECTORY / "reweighting.png"
    with save_figure(path, transaction, columns=4, panel_inches=(2.6, 3.2)) as panels:
        for index, (stump, error, alpha) in enumerate(rounds):
            title = f"Round {index + 1}\nε = {error:.2f}, d = {np.exp(alpha):.2f}"
            draw_panel(panels[index], stump.compute_votes, weights, title)
            weights = weights * np.exp(-labels * stump.compute_votes(points))
            weights /= weights.sum()
        title = f"Their summed votes\n{model.score(points, labels) * 10:.0f} of 10 correct"
        draw_panel(panels[3], model.decision_function, np.full(10, 0.1), title)


def compute_haar_values(crops: np.ndarray, feature_count: int) -> np.ndarray:
    """Return (crops, feature_count) values of random features, normalized by standard deviation."""
    _, height, width = crops.shape
    features = sample_haar_features(feature_count, (width, height), np.random.default_rng(0))
    crops = crops / np.maximum(crops.std(axis=(1, 2), keepdims=True), 1)
    sums = np.pad(crops.cumsum(1).cumsum(2), ((0, 0), (1, 0), (1, 0))).astype(np.float32)
    x, y, w, h = np.moveaxis(features.rectangles, 2, 0)
    areas = sums[:, y + h, x + w] - sums[:, y, x + w] - sums[:, y + h, x] + sums[:, y, x]
    return (areas * features.weights).sum(axis=2)


def draw_error_bound(
    positive_directory: Path, negative_directory: Path, transaction: OutputTransaction
) -> None:
    """Plot AdaBoost's errors and their theoretical bound, by round."""
    class_paths = [sorted(positive_directory.iterdir()), sorted(negative_directory.iterdir())]
    crops = np.array([Image.open(path).convert("L") for paths in class_paths for path in paths])
    values = compute_haar_values(crops, 1000)
    labels = np.repeat([1, -1], list(map(len, class_paths)))
    # Consecutive files are often similar, so the end of each directory is held out.
    is_train = np.concatenate([np.arange(len(paths)) < 0.75 * len(paths) for paths in class_paths])
    model = facedetect.AdaBoost(150, threads=1).fit(values[is_train], labels[is_train])
    is_error = (
        np.cumsum([stump.compute_votes(values) for stump in model.stumps], axis=0) * labels <= 0
    )
    rounds = np.arange(1, len(is_error) + 1)
    errors = model.errors
    with save_figure(OUTPUT_DIRECTORY / "bound.png", transaction, columns=2) as (left, right):
        left.plot(rounds, np.cumprod(2 * np.sqrt(errors * (1 - errors))), label="bound")
        left.plot(rounds, is_error[:, ~is_train].mean(axis=1), label="held-out error")
        left.plot(rounds, is_error[:, is_train].mean(axis=1), label="training error")
        left.set(ylabel="fraction of the samples", ylim=(0, None))
        right.plot(rounds, errors, ".", label="each stump's weighted error ε")
        right.axhline(0.5, color="gray", linestyle=":", label="chance")
        right.set(ylabel="fraction of the weight", ylim=(0, 0.55))
        for panel in left, right:
            panel.set(xlabel="round", xscale="log", xticks=[1, 10, 100], xticklabels=[1, 10, 100])
            panel.grid(alpha=0.3)
            panel.legend()


def draw_windows(model: Model, name: str, transaction: OutputTransaction) -> None:
    """Draw the windows that survive each stage, in the JPEG file called `name`."""
    search = SearchConfig.from_detector(facedetect.Detector(model))
    sheet = make_survivor_sheet(draw_survivor_frames(search, SAMPLE_IMAGE_PATH))
    with transaction.open_temporary(OUTPUT_DIRECTORY / name) as path:
        sheet.reduce(2).save(path, quality=78, optimize=True)


def draw_patches(model: Model, transaction: OutputTransaction) -> None:
    """Draw the patches that the last forest reads for the highest-scoring detection."""
    forest = model.cascades[-1]
    pipeline = Pipeline(replace(model, steps=model.steps[: model.steps.index(forest) + 1]))
    planes = SearchConfig.from_detector(facedetect.Detector(model)).read_planes(SAMPLE_IMAGE_PATH)
    octaves = make_octaves(planes.pixels, planes.chroma)
    detection = pipeline.search_image(octaves, model.min_size, np.inf)[0]
    pixels = np.zeros((forest.window[1] + 2, forest.window[0] + 2), np.int16)
    extract_patches(octaves, detection, np.array(forest.layout, float), pixels)
    path = OUTPUT_DIRECTORY / "patches.png"
    columns = len(forest.layout)
    with save_figure(path, transaction, columns=columns, panel_inches=(1.4, 2)) as panels:
        for panel, (x, y, w, h, _, plane, anchor) in zip(panels, forest.layout, strict=True):
            patch = pixels[y + 1 : y + h + 1, x + 1 : x + w + 1]
            panel.imshow(patch, "gray", extent=(-w / h, w / h, -1, 1))
            panel.set_xlim(-1, 1)
            name = LANDMARK_NAMES[anchor] if anchor >= 0 else PLANE_NAMES[plane]
            panel.set_title(f"{name}\n{w}×{h}", size=10)
            panel.set_axis_off()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("positives", type=Path, help="a directory of face crops")
    parser.add_argument("negatives", type=Path, help="a directory of other crops")
    parser.add_argument("--model", default="default", help="the model to illustrate")
    parser.add_argument("--overwrite", action="store_true", help="replace figures that differ")
    args = parser.parse_args()
    model = load_model(args.model)
    with OutputTransaction(overwrite=args.overwrite) as transaction:
        draw_integral_image(transaction)
        draw_haar_features(transaction)
        draw_reweighting(transaction)
        draw_error_bound(args.positives, args.negatives, transaction)
        draw_windows(load_model(STOCK_CASCADE), "classic-windows.jpg", transaction)
        draw_windows(model, "windows.jpg", transaction)
        draw_patches(model, transaction)
        for name in "features", "survival":
            if figure := MODEL_PLOTS[name](model):
                transaction.write_bytes(OUTPUT_DIRECTORY / f"{name}.png", encode_figure(figure))


if __name__ == "__main__":
    try:
        main()
    except facedetect.FacedetectError as error:
        sys.exit(str(error))
