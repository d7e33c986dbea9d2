"""The fpn workload on one core, beside DALI, GluonCV and the dense NumPy oracle.

The work differs. DALI matches SSD-style against the anchors of one fixed canvas, samples nothing,
and gives no weights. GluonCV's transform makes the same kind of labels, from the dense matrix.
"""

from __future__ import annotations

import argparse
import importlib
import math
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # before any library starts its threads

import cv2
import mxnet as mx
import numpy as np
from matplotlib.figure import Figure

import rcnn_io
from rcnn_io.mx.bench import Case, bare_pass, epoch, make_loader
from rcnn_io.reports.workloads import WORKLOADS

sys.path.append(str(Path(__file__).parents[1] / "tests"))
oracle = importlib.import_module("oracle")

CFG, ANCHORS = WORKLOADS["fpn"]
Pass = Callable[[], object]
"""Goes over every image once."""


def all_anchors(height: int, width: int) -> Any:
    sizes = ANCHORS.sizes_from_strides(height, width)
    return np.vstack(
        oracle.all_anchors(sizes, ANCHORS.strides, ANCHORS.scales[0], ANCHORS.ratios[0])
    )


def dali(path: Path, images: Path, count: int) -> Pass:
    from nvidia.dali import Pipeline, fn, types

    pipeline = Pipeline(2, 1, None, exec_async=False, exec_pipelined=False, prefetch_queue_depth=1)
    anchors = all_anchors(800, 1280) / (1280, 800, 1280, 800)
    with pipeline:
        data, boxes, labels = fn.readers.coco(
            file_root=str(images),
            annotations_file=str(path),
            ltrb=True,
            ratio=True,
            skip_empty=True,
        )
        pixels = fn.resize(
            fn.decoders.image(data), resize_shorter=800, max_size=1280, antialias=False
        )
        pixels = fn.crop_mirror_normalize(pixels, mean=CFG.pixel_means, dtype=types.FLOAT)
        targets = fn.box_encoder(
            boxes, labels, anchors=anchors.ravel().tolist(), criteria=0.7, offset=True
        )
        pipeline.set_outputs(fn.pad(pixels, axes=(1, 2), align=32), *targets)
    pipeline.build()
    return lambda: all(pipeline.run() for _ in range(count // 2))


def gluoncv(roidb: rcnn_io.Roidb) -> Pass:
    from gluoncv import model_zoo
    from gluoncv.data.transforms.presets.rcnn import FasterRCNNDefaultTrainTransform

    net = model_zoo.get_model("faster_rcnn_fpn_resnet50_v1b_coco", pretrained_base=False)
    net.initialize()
    transform = FasterRCNNDefaultTrainTransform(800, 1280, net, ashape=net.ashape, multi_stage=True)

    def run() -> None:
        for record in roidb:
            label = np.column_stack([record["boxes"], record["gt_classes"] - 1])
            transform(mx.image.imread(record["image"]), label)
            mx.nd.waitall()

    return run


def matchers(roidb: rcnn_io.Roidb) -> tuple[Pass, Pass]:
    loaded = [rcnn_io.get_rpn_batch([record], CFG) for record in roidb]
    images = [(data["data"].shape[2:], label["gt_boxes"]) for data, label in loaded]

    def dense() -> None:
        for size, boxes in images:
            oracle.assign(all_anchors(*size), boxes, size, CFG, math.inf)

    def sparse() -> None:
        for size, boxes in images:
            sizes = ANCHORS.sizes_from_strides(*size)
            rcnn_io.assign_pyramid_anchor(sizes, boxes, [[*size, 1]], CFG, allowed_border=math.inf)

    return dense, sparse


def chart(ms: dict[str, float], path: Path) -> None:
    figure = Figure((7, 2.2), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        list(ms), list(ms.values()), color=["C0" if "rcnn_io" in n else "silver" for n in ms]
    )
    axes.bar_label(bars, fmt="%.1f", padding=3)
    axes.set(xlabel="ms per image on one core, fpn workload", xlim=(0, 1.1 * max(ms.values())))
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--coco", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--chart", type=Path, default=Path("docs/speed.png"))
    args = parser.parse_args()
    cv2.setNumThreads(0)
    roidb = rcnn_io.filter_roidb(rcnn_io.load_coco(args.coco))  # the peers fail on empty images
    roidb = roidb[: len(roidb) // 2 * 2]
    case = Case("fpn", "fpn", workers=0)
    loader = make_loader(case, roidb)
    batches = epoch(case, loader)
    passes = {
        "rcnn_io": lambda: epoch(case, loader),
        "DALI with box_encoder": dali(args.coco, Path(roidb[0]["image"]).parent, len(roidb)),
        "GluonCV": gluoncv(roidb),
        **dict(zip(("dense oracle", "assign_pyramid_anchor"), matchers(roidb))),
    }
    best = dict.fromkeys(["rcnn_io", "bare pass", *passes], math.inf)
    for _ in range(args.rounds):
        best["bare pass"] = min(best["bare pass"], bare_pass(case, roidb, batches))
        for name, run in passes.items():
            start = time.perf_counter()
            run()
            best[name] = min(best[name], time.perf_counter() - start)
    ms = {name: 1000 * seconds / len(roidb) for name, seconds in best.items()}
    for n, (name, value) in enumerate(ms.items()):
        ours = "rcnn_io" if n < 4 else "assign_pyramid_anchor"
        print(f"{name:24}{value:8.2f} ms per image {value / ms[ours]:7.2f} × {ours}")
    print(__doc__)
    chart(dict(list(ms.items())[:4]), args.chart)


if __name__ == "__main__":
    main()
