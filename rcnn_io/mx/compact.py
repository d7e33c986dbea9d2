"""Turning `dtype="uint8"` and `sparse_labels=True` into the dense tensors on the device."""

from __future__ import annotations

from typing import Any

import mxnet as mx
from mxnet.symbol import Symbol

from rcnn_io.config import Config, plane_statistics


def normalize_image(data: Symbol, im_info: Symbol, cfg: Any) -> Symbol:
    """The float32 `data` that the loader would have given, padding included."""
    means, stds = plane_statistics(Config.from_tree(cfg))
    pixels = mx.sym.cast(data, "float32")
    planes = pixels.split(len(means), axis=1)
    scaled = [(planes[n] - mean) * (1 / std) for n, (mean, std) in enumerate(zip(means, stds))]
    image = mx.sym.concat(*scaled, dim=1)
    for axis, shape in ((2, (1, 1, -1, 1)), (3, (1, 1, 1, -1))):
        positions = mx.sym.contrib.arange_like(pixels, axis=axis).reshape(shape)
        size = im_info.slice_axis(axis=1, begin=axis - 2, end=axis - 1).reshape((-1, 1, 1, 1))
        image = mx.sym.broadcast_mul(image, mx.sym.broadcast_lesser(positions, size))
    return mx.sym.BlockGrad(image)


def expand_labels(
    deltas: Symbol,
    label: Symbol,
    bbox_target: Symbol,
    bbox_weight: Symbol,
    label_index: Symbol,
    bbox_index: Symbol,
) -> tuple[Symbol, Symbol, Symbol]:
    """The dense `label`, `bbox_target` and `bbox_weight`.

    `deltas` is the network's box output, (N, 4A, h, w) or (N, 4A, S). Only its shape is used.
    """
    zeros = mx.sym.BlockGrad(mx.sym.zeros_like(deltas))
    per_anchor = zeros.reshape((0, 4, -1)).slice_axis(axis=1, begin=0, end=1).reshape((0, -1))
    return (
        _scatter(per_anchor - 1, label_index, label),
        _scatter(zeros, bbox_index, bbox_target),
        _scatter(zeros, bbox_index, bbox_weight),
    )


def _scatter(background: Symbol, index: Symbol, values: Symbol) -> Symbol:
    """Writes each image's values into its row. scatter_nd would need a fixed shape."""
    rows = background.reshape((0, -1))
    # Each row gets a spare first column, which takes the values of index −1.
    wide = mx.sym.concat(rows.slice_axis(axis=1, begin=0, end=1), rows, dim=1)
    width = mx.sym.shape_array(wide).slice_axis(axis=0, begin=1, end=2).reshape((1, 1))
    images = mx.sym.cast(mx.sym.contrib.arange_like(rows, axis=0), "int64").reshape((-1, 1))
    columns = mx.sym.cast(index, "int64").reshape((0, -1)) + 1
    flat = mx.sym.broadcast_add(mx.sym.broadcast_mul(images, width), columns).reshape((-1,))
    filled = mx.sym.contrib.index_copy(wide.reshape((-1,)), flat, values.reshape((-1,)))
    dense = mx.sym.reshape_like(filled, wide).slice_axis(axis=1, begin=1, end=None)
    return mx.sym.BlockGrad(mx.sym.reshape_like(dense, background))
