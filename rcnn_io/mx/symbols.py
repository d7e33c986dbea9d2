"""Symbols for the parts of a detector that must agree with the loader's tensors."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import mxnet as mx
from mxnet.symbol import Symbol

import rcnn_io.mx.operators  # noqa: F401  (registers them)
from rcnn_io import validate
from rcnn_io.errors import ConfigError
from rcnn_io.targets.anchors import Anchors
from rcnn_io.targets.rois import RoiConfig


def flatten_pyramid(scores: Sequence[Symbol], deltas: Sequence[Symbol]) -> tuple[Symbol, Symbol]:
    """Levels of (N, 2A, h, w) and (N, 4A, h, w) as (N, 2, A·S) and (N, 4A, S) in label order."""
    return (
        mx.sym.concat(*(level.reshape((0, 2, -1)) for level in scores), dim=2),
        mx.sym.concat(*(level.reshape((0, 0, -1)) for level in deltas), dim=2),
    )


def pyramid_proposals(
    scores: Sequence[Symbol],
    deltas: Sequence[Symbol],
    im_info: Symbol,
    feat_strides: Sequence[int] = (4, 8, 16, 32, 64),
    scales: Sequence[Any] = (8,),
    ratios: Sequence[Any] = (0.5, 1, 2),
    *,
    pre_nms: int = 1000,
    post_nms: int = 300,
    nms_overlap: float = 0.7,
    min_size: float = 0,
) -> tuple[Symbol, Symbol]:
    """`rois` (N, post_nms, 5) as image index and box, and their probabilities. Padding is −1.

    `scores` and `deltas` hold each level's raw (N, 2A, h, w) and (N, 4A, h, w); one level is fine.
    `pre_nms` is per level. MXNet's own MultiProposal rounds some base anchors differently.
    """
    anchors = Anchors.of(list(feat_strides), scales, ratios)
    pre_nms, post_nms = validate.whole("pre_nms", pre_nms), validate.whole("post_nms", post_nms)
    if not len(scores) == len(deltas) == len(anchors.strides):
        raise ConfigError(f"Give a list of scores and of deltas, one for each of {anchors.strides}")
    if post_nms > pre_nms * len(scores):
        raise ConfigError(f"post_nms={post_nms} is more than pre_nms={pre_nms} leaves. Lower it.")
    settings = json.dumps([anchors.strides, anchors.scales, anchors.ratios, pre_nms, min_size])
    rows = mx.sym.Custom(im_info, *scores, *deltas, op_type="rcnn_io_candidates", settings=settings)
    rows = mx.sym.contrib.box_nms(
        rows, overlap_thresh=nms_overlap, valid_thresh=-0.5, coord_start=1, score_index=0
    )
    rows = mx.sym.BlockGrad(rows.slice_axis(axis=1, begin=0, end=post_nms))
    score, x1, y1, right, bottom, image = rows.split(6, axis=2)
    rois = mx.sym.concat(image, x1, y1, right - 1, bottom - 1, dim=2)
    return mx.sym.maximum(rois, -1), score.reshape((0, 0))


def proposal_targets(
    rois: Symbol,
    gt_boxes: Symbol,
    config: RoiConfig,
    *,
    gt_masks: Symbol | None = None,
    masks: str | None = None,
    seed: int = 0,
) -> dict[str, Symbol]:
    """`sample_rois` in the graph: `rois`, `label`, `bbox_target` and `bbox_weight`.

    With `gt_masks`, and the loader's `masks=`, also the `mask_target` (N, F, m, m) of each image's
    first F = `config.fg_count` RoIs.
    """
    validate.choice("masks", masks, (None,) if gt_masks is None else ("full", "box"))
    inputs = [rois, gt_boxes] if gt_masks is None else [rois, gt_boxes, gt_masks]
    settings = json.dumps([asdict(config), masks, validate.whole("seed", seed, 0)])
    outputs = mx.sym.Custom(*inputs, op_type="rcnn_io_proposal_target", settings=settings)
    names = ("rois", "label", "bbox_target", "bbox_weight", "mask_target")
    return {name: mx.sym.BlockGrad(output) for name, output in zip(names, outputs)}


def pyramid_roi_align(
    features: Sequence[Symbol],
    rois: Symbol,
    feat_strides: Sequence[int],
    size: int = 7,
    canonical_size: float = 224,
    canonical_level: int = 4,
) -> Symbol:
    """(N·R, C, size, size): each of the (N, R, 5) RoIs, pooled from its level by `roi_levels`."""
    levels = [math.log2(stride) for stride in feat_strides]
    if len(features) != len(levels) or levels != [levels[0] + n for n in range(len(levels))]:
        raise ConfigError(
            f"Give one feature map for each stride, and strides that double: {feat_strides}"
        )
    # On the CPU, ROIAlign leaves the output of a negative image index unwritten, and ends the
    # process for a box with no area.
    image, x1, y1, x2, y2 = mx.sym.relu(rois.reshape((-1, 5))).split(5, axis=1)
    across, down = mx.sym.relu(x2 - x1), mx.sym.relu(y2 - y1)
    side = mx.sym.sqrt((across + 1) * (down + 1))
    level = mx.sym.floor(canonical_level + mx.sym.log2(side / canonical_size + 1e-6))
    level = level.clip(levels[0], levels[-1])
    pooled = []
    for feature, stride, number in zip(features, feat_strides, levels):
        here = mx.sym.BlockGrad(level == number)
        # The RoIs of other levels shrink to one pixel, which costs one sample for each bin.
        edges = x1, y1, x1 + across * here + 1, y1 + down * here + 1
        own = mx.sym.BlockGrad(mx.sym.concat(image, *edges, dim=1))
        aligned = mx.sym.contrib.ROIAlign(feature, own, (size, size), 1 / stride, aligned=True)
        pooled.append(mx.sym.where(here.reshape((-1,)), aligned, mx.sym.zeros_like(aligned)))
    return mx.sym.add_n(*pooled)
