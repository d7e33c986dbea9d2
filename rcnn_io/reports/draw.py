"""Boxes, masks and names on pictures."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from rcnn_io.reports.text import printable
from rcnn_io.types import Array, Shape


def panels(rows: int, columns: int, size: Shape) -> tuple[Figure, list[Axes]]:
    """A grid for images of about `size`."""
    height = min(5 * size[0] / size[1], 7)
    figure = Figure((5 * columns, (height + 0.5) * rows), layout="constrained")
    grid = list(figure.subplots(rows, columns, squeeze=False).ravel())
    for axes in grid:
        axes.set_axis_off()
    return figure, grid


def image(axes: Axes, planes: Array, title: str) -> None:
    """`planes` is (3, H, W) RGB. Boxes drawn later are cut at its edges."""
    axes.imshow(planes.transpose(1, 2, 0).astype(np.uint8))
    axes.set_autoscale_on(False)
    axes.set_title(printable(title), size=10, parse_math=False)


def boxes(axes: Axes, rows: Array, colour: Any, width: float = 1.5, **style: Any) -> None:
    corners = (rows[:, :4] + (-0.5, -0.5, 0.5, 0.5))[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
    outlines = PolyCollection(
        corners, facecolors="none", edgecolors=colour, linewidths=width, **style
    )
    axes.add_collection(outlines)


def objects(axes: Axes, gt_boxes: Array, masks: Array | None, classes: Sequence[str]) -> None:
    """`masks` are in the "box" form."""
    for row, (x1, y1, x2, y2, label) in enumerate(gt_boxes.tolist()):
        colour = f"C{int(label) - 1}"
        if masks is not None:
            tint = np.dstack([np.full((*masks[row].shape, 3), to_rgb(colour)), 0.6 * masks[row]])
            axes.imshow(tint.clip(0, 1), extent=(x1 - 0.5, x2 + 0.5, y2 + 0.5, y1 - 0.5))
        boxes(axes, gt_boxes[row : row + 1], colour)
        name = printable(classes[int(label)] if label < len(classes) else int(label))[:40]
        plate = {"facecolor": colour, "pad": 1, "linewidth": 0}
        axes.text(
            x1, y1, name, c="white", size=8, va="top", bbox=plate, parse_math=False, clip_on=True
        )


def keypoints(axes: Axes, points: Array) -> None:
    """`points` is (G, K, 3). Each of the K has its colour, and a hidden point is hollow."""
    colours = colormaps["turbo"](np.linspace(0, 1, points.shape[1]))
    for visibility in (1, 2):
        objects, which = np.nonzero(np.minimum(points[..., 2], 2) == visibility)
        x, y = (points[objects, which, :2] - 0.5).T
        faces = colours[which] if visibility == 2 else "none"
        axes.scatter(x, y, s=12, facecolors=faces, edgecolors=colours[which], zorder=3)
