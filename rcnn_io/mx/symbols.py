"""Symbols for the parts of a detector that must agree with the loader's tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence

import mxnet as mx
from mxnet.symbol import Symbol

from rcnn_io import limits, validate
from rcnn_io.errors import ConfigError
from rcnn_io.mx import graph


def flatten_pyramid(scores: Sequence[Symbol], deltas: Sequence[Symbol]) -> tuple[Symbol, Symbol]:
    """An RPN's outputs in the order of the loader's labels.

    Args:
        scores, deltas: Each level's (N, 2A, h, w), background first, and (N, 4A, h, w).

    Returns:
        (N, 2, A·S) and (N, 4A, S).
    """
    scores, deltas = graph.checked_levels("scores", scores), graph.checked_levels("deltas", deltas)
    return (
        mx.sym.concat(*(level.reshape((0, 2, -1)) for level in scores), dim=2),
        mx.sym.concat(*(level.reshape((0, 0, -1)) for level in deltas), dim=2),
    )


def pyramid_roi_align(
    features: Sequence[Symbol],
    rois: Symbol,
    feat_strides: Sequence[int],
    size: int = 7,
    canonical_size: float = 224,
    canonical_level: int = 4,
    *,
    dtype: str = "float32",
) -> Symbol:
    """Pools each RoI from its level, as `roi_levels` chooses it.

    Args:
        features: Each level's (N, C, h, w).
        rois: (N, R, 5): image index and box.
        feat_strides: The levels' strides, which double.
        size: The side of the result.
        canonical_size, canonical_level: A box of this side goes to the level of stride 2 to this.
        dtype: Of the features and of the result: "float32" or "float16".

    Returns:
        (N·R, C, size, size). It samples in float32, as float16 would round the boxes.
    """
    features = graph.checked_levels("features", features)
    strides = validate.numbers("feat_strides", feat_strides, positive=True)
    size = validate.whole("size", size, 1, limits.SIDE)
    canonical_size = validate.number("canonical_size", canonical_size, 1, limits.SIDE)
    canonical_level = validate.whole("canonical_level", canonical_level, -64, 64)
    levels = [math.log2(stride) for stride in strides]
    if len(features) != len(levels) or levels != [levels[0] + n for n in range(len(levels))]:
        raise ConfigError(
            f"Give one feature map for each stride, and strides that double: {feat_strides}"
        )
    if validate.choice("dtype", dtype, ("float32", "float16")) == "float16":
        features = [mx.sym.cast(feature, "float32") for feature in features]
    rois = graph.constant_input("rois", rois)
    # On the CPU, ROIAlign leaves the output of a negative image index unwritten, and ends the
    # process for a box with no area.
    image, x1, y1, x2, y2 = mx.sym.relu(rois.reshape((-1, 5))).split(5, axis=1)
    across, down = mx.sym.relu(x2 - x1), mx.sym.relu(y2 - y1)
    side = mx.sym.sqrt((across + 1) * (down + 1))
    level = mx.sym.floor(canonical_level + mx.sym.log2(side / canonical_size + 1e-6))
    level = level.clip(levels[0], levels[-1])
    pooled = []
    for feature, stride, number in zip(features, strides, levels):
        here = mx.sym.BlockGrad(level == number)
        # The RoIs of other levels shrink to one pixel, which costs one sample for each bin.
        edges = x1, y1, x1 + across * here + 1, y1 + down * here + 1
        own = mx.sym.BlockGrad(mx.sym.concat(image, *edges, dim=1))
        aligned = mx.sym.contrib.ROIAlign(feature, own, (size, size), 1 / stride, aligned=True)
        pooled.append(mx.sym.where(here.reshape((-1,)), aligned, mx.sym.zeros_like(aligned)))
    return mx.sym.cast(mx.sym.add_n(*pooled), dtype)
