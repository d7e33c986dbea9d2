"""The lineage's functions for one image's anchor labels."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rcnn_io import boxes as box_ops
from rcnn_io import validate
from rcnn_io._native import core
from rcnn_io.config import Config
from rcnn_io.errors import ConfigError, DataError
from rcnn_io.targets.anchors import Anchors
from rcnn_io.targets.labels import Labeller, LabelOptions
from rcnn_io.types import Array, Seed

_labeller = lru_cache(maxsize=16)(Labeller)


def assign_anchor(
    feat_shape: Any,
    gt_boxes: ArrayLike,
    im_info: ArrayLike,
    cfg: Any,
    feat_stride: int = 16,
    scales: Sequence[float] = (8, 16, 32),
    ratios: Sequence[float] = (0.5, 1, 2),
    allowed_border: float = 0,
    normalize_target: bool = False,
    bbox_mean: Sequence[float] = LabelOptions.bbox_mean,
    bbox_std: Sequence[float] = LabelOptions.bbox_std,
    *,
    rng: Seed = None,
    class_num: int | None = None,
    multi_label: bool = False,
) -> dict[str, Array]:
    """`label` (1, A·h·w), `bbox_target` and `bbox_weight` (1, 4A, h, w).

    `gt_boxes` is (G, 5) and `im_info` is (1, 3). Rows of class 0 or −1 are left out.
    """
    anchors = Anchors.of(validate.whole("feat_stride", feat_stride), scales, ratios, allowed_border)
    options = LabelOptions(normalize_target, bbox_mean, bbox_std, class_num, multi_label)
    return _assign(anchors, options, [feat_shape], gt_boxes, im_info, cfg, rng)


def assign_pyramid_anchor(
    feat_shapes: Sequence[Any],
    gt_boxes: ArrayLike,
    im_info: ArrayLike,
    cfg: Any,
    feat_strides: Sequence[int] = (4, 8, 16, 32, 64),
    scales: Sequence[Any] = (8,),
    ratios: Sequence[Any] = (0.5, 1, 2),
    allowed_border: float = 0,
    balance_scale_bg: bool = False,
    *,
    rng: Seed = None,
    normalize_target: bool = False,
    bbox_mean: Sequence[float] = LabelOptions.bbox_mean,
    bbox_std: Sequence[float] = LabelOptions.bbox_std,
) -> dict[str, Array]:
    """`label` (1, A·S) in the order level, anchor, row, column; the other two (1, 4A, S)."""
    anchors = Anchors.of(np.atleast_1d(feat_strides), scales, ratios, allowed_border)
    options = LabelOptions(normalize_target, bbox_mean, bbox_std, balance_scale_bg=balance_scale_bg)
    return _assign(anchors, options, feat_shapes, gt_boxes, im_info, cfg, rng)


def _assign(
    anchors: Anchors,
    options: LabelOptions,
    feat_shapes: Sequence[Any],
    gt_boxes: ArrayLike,
    im_info: ArrayLike,
    cfg: Any,
    rng: Seed,
) -> dict[str, Array]:
    if len(feat_shapes) != len(anchors.strides):
        raise ConfigError(f"{len(feat_shapes)} feat_shapes do not match strides {anchors.strides}")
    sizes = [validate.size("a feature shape", np.ravel(shape)[-2:]) for shape in feat_shapes]
    height, width, _ = validate.numbers("im_info", im_info, 3, positive=True)
    boxes = box_ops.as_rows("gt_boxes", gt_boxes, 5)
    real = ~(boxes[:, 4] <= 0)
    for row in np.flatnonzero(real & ~box_ops.is_sound(boxes)):
        raise DataError(f"gt_boxes row {row} {box_ops.describe_unsound(boxes[row, :4])}")
    labeller = _labeller(anchors, Config.from_tree(cfg), options)
    out = {name: np.empty(shape, np.float32) for name, shape in labeller.shapes(sizes).items()}
    seed = int(validate.generator(rng).integers(2**63))
    real_boxes = np.ascontiguousarray(boxes[real])
    core.run([labeller.job(sizes, (height, width), real_boxes, np.empty((0, 4)), seed, out)])
    return {name: row[None] for name, row in out.items()}
