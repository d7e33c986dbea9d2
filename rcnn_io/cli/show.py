"""`rcnn-io show`: pictures of what a network would be given."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from rcnn_io import boxes as box_ops
from rcnn_io import files
from rcnn_io.cli import draw
from rcnn_io.config import Config
from rcnn_io.errors import DataError
from rcnn_io.pipeline.arrays import ArrayBatch, ArrayLoader
from rcnn_io.pipeline.unpad import unpad
from rcnn_io.roidb import Roidb
from rcnn_io.sample import masks
from rcnn_io.targets.anchors import Anchors
from rcnn_io.types import Array, Record


def show(roidb: Roidb, row: int, cfg: Config, anchors: Anchors, folder: Path) -> Path:
    try:
        return _show(roidb, row, cfg, anchors, folder)
    except DataError as error:  # the loader is given this one record
        raise DataError(str(error).replace("record 0", f"record {row}", 1)) from error


def _show(roidb: Roidb, row: int, cfg: Config, anchors: Anchors, folder: Path) -> Path:
    record = roidb[row]
    with ArrayLoader(
        roidb[row : row + 1],
        replace(cfg, end2end=True, e2e_name=None),
        feat_strides=anchors.strides,
        anchor_scales=anchors.scales,
        anchor_ratios=anchors.ratios,
        allowed_border=anchors.border,
        masks="box" if _has_masks(record) else None,
        dtype="uint8",
        seed=0,
        workers=0,
    ) as loader:
        batch = next(loader)
    (sample,), name = unpad(batch), Path(files.name_of(record["image"])).name
    figure, (first, second, third) = draw.panels(1, 3, sample["data"].shape[1:])
    draw.image(first, sample["data"], f"record {row}: {name[-50:]}")
    draw.objects(first, sample["gt_boxes"], sample.get("gt_masks"), roidb.classes)
    for axes, kind, label in ((second, "positive", 1), (third, "sampled negative", 0)):
        draw.image(axes, sample["data"], f"{np.sum(batch['label'] == label)} {kind} anchors")
        for level, boxes in enumerate(labelled_anchors(batch, anchors, label)):
            legend, colour = f"stride {anchors.strides[level]}: {len(boxes)}", f"C{level + 1}"
            draw.boxes(
                axes, boxes, colour, 1 if label else 0.3, label=legend, alpha=1 if label else 0.5
            )
            x, y = box_ops.centres(boxes).T
            axes.scatter(x, y, s=5, c=colour)
        axes.legend(fontsize=7, loc="lower right")
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(path := folder / f"{row:06d}.png")
    return path


def labelled_anchors(batch: ArrayBatch, anchors: Anchors, label: int) -> Iterator[Array]:
    """Each level's anchors that have `label` in the batch's first image."""
    start = 0
    sizes = anchors.sizes_from_strides(*batch["data"].shape[2:])
    for stride, base, size in zip(anchors.strides, anchors.base, sizes):
        end = start + len(base) * size[0] * size[1]
        shape, y, x = np.nonzero(batch["label"][0, start:end].reshape(-1, *size) == label)
        yield base[shape] + stride * np.stack([x, y, x, y], 1)
        start = end


def _has_masks(record: Record) -> bool:
    try:
        masks.check_present(record, record["gt_classes"].tolist())
    except DataError:
        return False
    return True
