"""Drawing an image's detections."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from pycocotools import mask as coco_mask

import rcnn_io

_LONGEST = 1600


def draw(
    roidb: rcnn_io.Roidb, row: int, results: list[dict[str, Any]], least: float, path: Path
) -> None:
    """Those that score at least `least`."""
    record = roidb[row]
    height, width = record["height"], record["width"]
    short = min(height, width, _LONGEST)
    (inputs,), _, _ = rcnn_io.get_rpn_testbatch(
        [record], rcnn_io.Config(scales=[(short, _LONGEST)])
    )
    names = dict(zip(roidb.category_ids or range(len(roidb.classes)), roidb.classes))
    inches = 8 / max(height, width)
    figure = Figure((max(width * inches, 1), max(height * inches, 1)))
    axes = figure.add_axes((0, 0, 1, 1), frameon=False)
    axes.imshow(inputs["data"][0].transpose(1, 2, 0).astype(np.uint8), extent=(0, width, height, 0))
    axes.set_autoscale_on(False)
    for result in results:
        if result["score"] < least:
            continue
        x, y, across, down = result["bbox"]
        colour = f"C{list(names).index(result['category_id'])}"
        axes.add_patch(Rectangle((x, y), across, down, fill=False, color=colour, lw=2))
        text = f"{names[result['category_id']]} {result['score']:.2f}"
        axes.text(
            x, y, text, color="white", backgroundcolor=colour, size=7, va="top", parse_math=False
        )
        if "segmentation" in result and coco_mask.area(result["segmentation"]):
            axes.contour(coco_mask.decode(result["segmentation"]), [0.5], colors="white")
    figure.savefig(path)
