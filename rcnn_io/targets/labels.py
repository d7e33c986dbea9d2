"""The label tensors of each variant, and the native job that writes one image's row of them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rcnn_io import validate
from rcnn_io._native import core
from rcnn_io.config import Config
from rcnn_io.errors import ConfigError, DataError
from rcnn_io.targets.anchors import Anchors
from rcnn_io.types import Array, Shape, Size

DENSE = ("label", "bbox_target", "bbox_weight")
INDICES = ("label_index", "bbox_index")


@dataclass(frozen=True)
class LabelOptions:
    normalize_target: bool = False
    bbox_mean: Sequence[float] = (0.0, 0.0, 0.0, 0.0)
    bbox_std: Sequence[float] = (0.1, 0.1, 0.4, 0.4)
    class_num: int | None = None
    multi_label: bool = False
    class_labels: bool = False
    per_level: bool = False
    balance_scale_bg: bool = False
    sparse_labels: bool = False

    def __post_init__(self) -> None:
        flags = ("normalize_target", "multi_label", "class_labels", "per_level")
        for name in (*flags, "balance_scale_bg", "sparse_labels"):
            validate.store(self, **{name: validate.flag(name, getattr(self, name))})
        validate.store(
            self,
            bbox_mean=validate.numbers("bbox_mean", self.bbox_mean, 4),
            bbox_std=validate.numbers("bbox_std", self.bbox_std, 4, positive=True),
        )
        if self.class_num is not None:
            validate.store(self, class_num=validate.whole("class_num", self.class_num, 2))
        elif self.multi_label:
            raise ConfigError("multi_label=True needs class_num, the classes with the background")
        if self.sparse_labels and self.per_level:
            raise ConfigError("sparse_labels lists all levels together. Leave per_level off.")


class Labeller:
    def __init__(self, anchors: Anchors, cfg: Config, options: LabelOptions) -> None:
        _check(anchors, cfg, options)
        self.anchors, self._options, self._batch = anchors, options, cfg.rpn_batch_size
        names = DENSE + INDICES if options.sparse_labels else DENSE
        levels = [f"_p{stride.bit_length() - 1}" for stride in anchors.strides]
        suffixes = levels if options.per_level else [""]
        self._outputs = [[name + suffix for name in names] for suffix in suffixes]
        rule = {
            "border": anchors.border,
            "negative": cfg.rpn_negative_overlap,
            "positive": cfg.rpn_positive_overlap,
            "crowd_share": cfg.crowd_threshold or 0,
            "batch": cfg.rpn_batch_size,
            "most_positives": int(cfg.rpn_fg_fraction * cfg.rpn_batch_size),
            "clobber": cfg.rpn_clobber_positives,
            "balance": options.balance_scale_bg,
            "class_labels": options.class_labels,
            "mean": options.bbox_mean if options.normalize_target else (0, 0, 0, 0),
            "std": options.bbox_std if options.normalize_target else (1, 1, 1, 1),
            "weight": cfg.rpn_bbox_weights,
        }
        self._matcher = core.Matcher(anchors.strides, anchors.base, rule)

    def shapes(self, feature_sizes: Sequence[Size]) -> dict[str, Shape]:
        """One image's part of each label tensor, in order."""
        counts = list(map(len, self.anchors.base))
        grids: Sequence[Shape] = feature_sizes
        if self.anchors.pyramid and not self._options.per_level:
            grids = [(sum(height * width for height, width in feature_sizes),)]
        shapes: dict[str, Shape] = {}
        for names, count, grid in zip(self._outputs, counts, grids):
            label, box = (count * math.prod(grid),), (4 * count, *grid)
            if self._options.sparse_labels:
                label, box = (self._batch,), (self._batch, 4)
            shapes.update(zip(names, (label, box, box, label, box)))
        if self._options.multi_label:
            shapes["multi_label"] = (self._options.class_num or 0,)
        return shapes

    def job(
        self,
        feature_sizes: Sequence[Size],
        size: tuple[float, float],
        gt_boxes: Array,
        ignore_boxes: Array,
        seed: int,
        out: Mapping[str, Array],
    ) -> core.Assign:
        """`out` holds the image's row of each tensor. The boxes are contiguous float64."""
        if self._options.multi_label:
            classes = gt_boxes[:, 4].astype(np.intp)
            if np.any(classes >= len(out["multi_label"])):
                raise DataError(f"class {classes.max()} needs a larger class_num")
            out["multi_label"][:] = 0
            out["multi_label"][classes] = 1
        outputs = [[out[name].reshape(-1) for name in names] for names in self._outputs]
        return core.Assign(
            self._matcher, feature_sizes, size, gt_boxes, ignore_boxes, seed, outputs
        )


def _check(anchors: Anchors, cfg: Config, options: LabelOptions) -> None:
    counts, strides = list(map(len, anchors.base)), anchors.strides
    if options.per_level:
        if len(set(strides)) < len(strides) or any(stride & (stride - 1) for stride in strides):
            raise ConfigError(
                f"per_level needs strides that are distinct powers of 2, not {strides}"
            )
    elif len(set(counts)) > 1:
        raise ConfigError(
            f"The levels have {counts} anchors per cell, and one tensor cannot hold that. "
            "Give each level as many scales and ratios, or use per_level=True."
        )
    if options.sparse_labels and cfg.rpn_batch_size < 0:
        raise ConfigError("sparse_labels needs sampling. Set RPN_BATCH_SIZE above 0.")
    if options.balance_scale_bg and cfg.rpn_batch_size < 0:
        raise ConfigError("balance_scale_bg needs sampling. Set RPN_BATCH_SIZE above 0.")
