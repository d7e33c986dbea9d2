"""The one affine map that takes a record's pixels, boxes and masks to the batch."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rcnn_io import boxes as box_ops
from rcnn_io.types import Array, Matrix, Size

IDENTITY: Matrix = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)


def compose(second: Matrix, first: Matrix) -> Matrix:
    a, b, c, d, e, f = second
    g, h, i, j, k, m = first
    return (a * g + b * j, a * h + b * k, a * i + b * m + c,
            d * g + e * j, d * h + e * k, d * i + e * m + f)  # fmt: skip


def invert(matrix: Matrix) -> Matrix:
    a, b, c, d, e, f = matrix
    det = a * e - b * d
    return (e / det, -b / det, (b * f - c * e) / det, -d / det, a / det, (c * d - a * f) / det)


def scaling(factor: float, x: float = 0, y: float = 0) -> Matrix:
    """Scales, then shifts."""
    return (factor, 0.0, x, 0.0, factor, y)


def mirroring(width: int) -> Matrix:
    return (-1.0, 0.0, width, 0.0, 1.0, 0.0)


def scale_for(size: Size, sides: tuple[int, int]) -> float:
    short, long = sides
    scale = short / min(size)
    return long / max(size) if round(scale * max(size)) > long else scale


def scaled(size: Size, scale: float) -> Size:
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def round_up(value: int, multiple: int | None) -> int:
    return -(-value // multiple) * multiple if multiple else value


class View(NamedTuple):
    """What the random draws have made of an image so far. No pixel has been read."""

    matrix: Matrix
    """From the stored image to a canvas of `size`."""
    size: Size
    sides: tuple[int, int] | None
    """The pair of SCALES that the canvas is resized to at the end; None to leave it."""
    zoom: float = 1.0
    """The scale that `matrix` already holds."""
    colours: tuple[Array, ...] = ()
    """3 × 4 affine maps of RGB, in order."""

    def then(self, matrix: Matrix, size: Size | None = None) -> View:
        return self._replace(matrix=compose(matrix, self.matrix), size=size or self.size)


class Warp:
    """A view with its last resize and its stride padding worked out."""

    def __init__(self, source: Size, view: View, image_stride: int) -> None:
        self.source, self.view = source, view
        self._resize = scale_for(view.size, view.sides) if view.sides else 1.0
        self.scale = view.zoom * self._resize
        self.matrix = compose(scaling(self._resize), view.matrix)
        self.size = scaled(view.size, self._resize)
        self.padded = round_up(self.size[0], image_stride), round_up(self.size[1], image_stride)

    def only_resizes(self) -> bool:
        """Whether the output is an upright part of the source, with nothing beside it."""
        a, b, x, d, e, y = self.matrix
        return b == d == 0 and all(
            min(start, start + length) <= 0.501 and max(start, start + length) >= size - 0.501
            for start, length, size in (
                (y, e * self.source[0], self.size[0]),
                (x, a * self.source[1], self.size[1]),
            )
        )

    def move(self, boxes: Array) -> tuple[Array, Array]:
        """From the stored image to the canvas: the boxes that stay on it, and their rows."""
        a, b, x, d, e, y = self.view.matrix
        centres, sizes = box_ops.centres(boxes) + 0.5, box_ops.sizes(boxes)
        centres = centres[:, :1] * (a, d) + centres[:, 1:] * (b, e) + (x, y)
        sizes = sizes[:, :1] * (abs(a), abs(d)) + sizes[:, 1:] * (abs(b), abs(e))
        low = np.maximum(centres - sizes / 2, 0)
        high = np.minimum(centres + sizes / 2, self.view.size[::-1])
        kept = np.flatnonzero((high - low >= np.minimum(sizes, 1) - 1e-6).all(1))
        return np.hstack([low, np.maximum(high - 1, low)])[kept], kept

    def resize(self, boxes: Array, rounded: bool) -> Array:
        """From the canvas to the batch, by the lineage's rule."""
        boxes = boxes * self._resize
        return box_ops.clip(np.rint(boxes) if rounded else boxes, *self.padded)
