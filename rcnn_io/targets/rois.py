"""The second stage's targets, for padded batches of any number of images."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike

from rcnn_io import boxes as box_ops
from rcnn_io import validate
from rcnn_io.errors import ConfigError, DataError
from rcnn_io.types import Array, Seed


@dataclass(frozen=True)
class RoiConfig:
    """`num_classes` counts the background. `count` is per image."""

    num_classes: int
    count: int = 128
    fg_fraction: float = 0.25
    fg_overlap: float = 0.5
    bg_overlap: tuple[float, float] = (0.0, 0.5)
    """A background RoI's best IoU is in [low, high)."""
    append_gt: bool = True
    class_agnostic: bool = False
    bbox_mean: Sequence[float] = (0.0, 0.0, 0.0, 0.0)
    bbox_std: Sequence[float] = (0.1, 0.1, 0.2, 0.2)
    mask_size: int = 28

    def __post_init__(self) -> None:
        validate.store(
            self,
            num_classes=validate.whole("num_classes", self.num_classes, 2),
            count=validate.whole("count", self.count),
            fg_fraction=validate.share("fg_fraction", self.fg_fraction),
            fg_overlap=validate.share("fg_overlap", self.fg_overlap),
            bg_overlap=validate.numbers("bg_overlap", self.bg_overlap, 2),
            append_gt=validate.flag("append_gt", self.append_gt),
            class_agnostic=validate.flag("class_agnostic", self.class_agnostic),
            bbox_mean=validate.numbers("bbox_mean", self.bbox_mean, 4),
            bbox_std=validate.numbers("bbox_std", self.bbox_std, 4, positive=True),
            mask_size=validate.whole("mask_size", self.mask_size),
        )
        if not 0 <= self.bg_overlap[0] < self.bg_overlap[1] <= self.fg_overlap:
            raise ConfigError(
                f"bg_overlap must be (low, high) within 0 and fg_overlap, not {self.bg_overlap}"
            )

    @property
    def fg_count(self) -> int:
        """The most foreground RoIs of an image. They come first."""
        return max(1, round(self.count * self.fg_fraction))

    @property
    def box_columns(self) -> int:
        """As in the lineage, agnostic targets take the place of class 1 of two."""
        return 4 * (2 if self.class_agnostic else self.num_classes)


def sample_rois(
    rois: ArrayLike, gt_boxes: ArrayLike, config: RoiConfig, *, rng: Seed = None
) -> dict[str, Array]:
    """Draws K = `config.count` RoIs for each image, foreground first.

    `rois` is (R, 5) or (N, R, 5): image index, box. `gt_boxes` is (N, G, 5). Padding is −1.
    Gives `rois` (N, K, 5), `label` and `gt_index` (N, K), and `bbox_target` and `bbox_weight`
    (N, K, `config.box_columns`). If too few RoIs qualify, the rest have a zero box and label −1.
    """
    proposals, truth = np.asarray(rois, np.float64), np.asarray(gt_boxes, np.float64)
    if proposals.shape[-1:] != (5,) or truth.ndim != 3 or truth.shape[2] != 5:
        raise DataError(
            f"rois must be (…, 5) and gt_boxes (N, G, 5), not {proposals.shape} and {truth.shape}"
        )
    if truth[..., 4].max(initial=0) >= config.num_classes:
        raise DataError(
            f"gt_boxes holds class {truth[..., 4].max():g}. Raise num_classes above it."
        )
    proposals, generator = proposals.reshape(-1, 5), validate.generator(rng)
    proposals = proposals[box_ops.is_sound(proposals[:, 1:])]
    shape = len(truth), config.count
    sampled = np.zeros((*shape, 5), np.float32)
    sampled[..., 0] = np.arange(len(truth))[:, None]
    label, gt_index = np.full((2, *shape), -1, np.float32)
    target, weight = np.zeros((2, *shape, config.box_columns // 4, 4), np.float32)
    for image, rows in enumerate(truth):
        real = np.flatnonzero(rows[:, 4] > 0)
        boxes = proposals[proposals[:, 0] == image, 1:]
        boxes = np.vstack([boxes, rows[real, :4]]) if config.append_gt else boxes
        overlaps = box_ops.bbox_overlaps(boxes, rows[real])
        fg, bg = _draw(overlaps.max(1, initial=0), len(real), config, generator)
        sampled[image, : len(fg) + len(bg), 1:] = boxes[np.concatenate([fg, bg])]
        label[image, len(fg) : len(fg) + len(bg)] = 0
        if len(fg):
            matched, slots = real[overlaps[fg].argmax(1)], np.arange(len(fg))
            classes = rows[matched, 4].astype(np.intp)
            label[image, slots], gt_index[image, slots] = classes, matched
            deltas = box_ops.bbox_transform(boxes[fg], rows[matched])
            at = image, slots, 1 if config.class_agnostic else classes
            target[at], weight[at] = (deltas - config.bbox_mean) / config.bbox_std, 1
    return {
        "rois": sampled,
        "label": label,
        "bbox_target": target.reshape(*shape, -1),
        "bbox_weight": weight.reshape(*shape, -1),
        "gt_index": gt_index,
    }


def _draw(
    best: Array, objects: int, config: RoiConfig, rng: np.random.Generator
) -> tuple[Array, Array]:
    low, high = config.bg_overlap
    fg = rng.permutation(np.flatnonzero(best >= config.fg_overlap))[: config.fg_count]
    background = (best < high) & (best >= (low if objects else 0))
    return fg, rng.permutation(np.flatnonzero(background))[: config.count - len(fg)]


def mask_targets(
    rois: ArrayLike,
    gt_index: ArrayLike,
    gt_boxes: ArrayLike,
    gt_masks: ArrayLike,
    form: str,
    size: int = 28,
) -> Array:
    """(N, K, size, size): each RoI's part of its object's mask as 0 or 1, and −1 where it has none.

    `rois` and `gt_index` are as `sample_rois` gives them. `form` is the loader's `masks=`.
    """
    validate.choice("form", form, ("full", "box"))
    size = validate.whole("size", size)
    boxes, index, truth = np.asarray(rois)[..., -4:], np.asarray(gt_index), np.asarray(gt_boxes)
    planes = np.asarray(gt_masks, np.float32)
    if boxes.shape[:2] != index.shape or np.prod(planes.shape[:-2]) != np.prod(truth.shape[:2]):
        raise DataError(
            f"rois {boxes.shape} need one gt_index each, not {index.shape}, and gt_boxes "
            f"{truth.shape} one mask each, not {planes.shape}"
        )
    planes = planes.reshape(*truth.shape[:2], *planes.shape[-2:])
    targets = np.full((*index.shape, size, size), -1, np.float32)
    for image, slot in zip(*np.nonzero(index >= 0)):
        row = int(index[image, slot])
        plane, roi = planes[image, row], boxes[image, slot]
        start, step = roi[:2].astype(np.float64), box_ops.sizes(roi).astype(np.float64) / size
        if form == "box":
            zoom = plane.shape[::-1] / box_ops.sizes(truth[image, row])
            start, step = (start - truth[image, row, :2]) * zoom, step * zoom
        back = np.column_stack([np.diag(step), start + step / 2 - 0.5])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        targets[image, slot] = cv2.warpAffine(plane, back, (size, size), flags=flags) >= 0.5
    return targets


def roi_levels(
    rois: ArrayLike,
    min_level: int = 2,
    max_level: int = 5,
    canonical_size: float = 224,
    canonical_level: int = 4,
) -> Array:
    """The FPN level of each (…, 4) box or (…, 5) RoI: one up for each doubling of √area."""
    side = np.sqrt(box_ops.sizes(np.asarray(rois, np.float64)[..., -4:]).clip(0).prod(-1))
    levels = np.floor(canonical_level + np.log2(side / canonical_size + 1e-6))
    return np.asarray(levels.clip(min_level, max_level), np.int64)
