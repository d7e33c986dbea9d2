"""`gt_poly`: each object's polygons in one row, for a network that draws its own masks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from rcnn_io._native import core
from rcnn_io.errors import DataError
from rcnn_io.fields.base import Arrays, Layout, Row, Tensor
from rcnn_io.fields.masks import Outlines, each_outline
from rcnn_io.sample import affine
from rcnn_io.sample.drawing import SamplePlan
from rcnn_io.sample.scene import Scene
from rcnn_io.types import Array


class Polygons(Outlines):
    """A row is the class, the count of polygons, their lengths, then all x, y. Padding is −1."""

    def __init__(self, length: int) -> None:
        self._length = length

    def tensors(self, layout: Layout) -> dict[str, Tensor]:
        return {"gt_poly": Tensor((layout.images, layout.boxes, self._length))}

    def write(self, scene: Scene, row: Row) -> Sequence[core.Job]:
        out = row.arrays["gt_poly"]
        out[:] = -1
        for (layer, outline), label, values in zip(each_outline(scene), scene.boxes[:, 4], out):
            if not outline.polygons:
                raise DataError("gt_poly holds polygons, and a mask of its is an RLE or a picture")
            points = affine.move_points(
                layer.matrix, np.concatenate(outline.polygons).reshape(-1, 2)
            )
            if layer.matrix[0] < 0:  # the toolkit mirrors a point as it does a pixel's index
                points[:, 0] -= 1
            lengths = list(map(len, outline.polygons))
            encoded = np.concatenate([[label, len(lengths)], lengths, points.ravel()])
            if len(encoded) > self._length:
                raise DataError(
                    f"an object's polygons need {len(encoded)} values, and there is room for "
                    f"{self._length}. Raise max_len_gt_poly."
                )
            values[: len(encoded)] = encoded
        return ()

    def unpad(self, arrays: Mapping[str, Array], plan: SamplePlan, earlier: Arrays) -> Arrays:
        rows = arrays["gt_poly"]
        return {"gt_poly": rows[rows[:, 0] >= 0]}
