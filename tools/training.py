"""The detector, the loader and the module that train.py's flags describe."""

from __future__ import annotations

import argparse
import math
from dataclasses import replace
from typing import Any

import mxnet as mx

import backbones
import rcnn_io
import runs
from models import CLASS_LAYERS, RATIOS, Detector

STEPS = {
    "jitter": rcnn_io.ScaleJitter((0.5, 1.5)),
    "mosaic": rcnn_io.Mosaic(0.5),
    "copy-paste": rcnn_io.CopyPaste(0.5),
    "mixup": rcnn_io.MixUp(0.15),
}


class Buckets(mx.mod.BucketingModule):  # type: ignore[misc]
    """Binds and tunes each shape once. It saves as a `Module` does, with the optimizer's state."""

    def save(self, prefix: str, step: int, optimizer: bool) -> None:
        mx.model.save_checkpoint(prefix, step, self.symbol, *self.get_params())
        if optimizer:
            self._curr_module.save_optimizer_states(f"{prefix}-{step:04d}.states")

    def load_optimizer_states(self, path: str) -> None:
        self._curr_module.load_optimizer_states(path)


def describe_detector(args: argparse.Namespace, roidb: rcnn_io.Roidb) -> Detector:
    top = max((record["gt_classes"].max(initial=1) for record in roidb), default=1)
    classes = list(map(str, roidb.classes or range(1 + top)))
    if args.init:
        earlier = Detector(**runs.load_checkpoint(args.init)[0]["detector"])
        fixed = {
            "model": args.model,
            "backbone": args.backbone,
            "width": args.width,
            "anchor_scales": args.anchor_scales,
        }
        for name, value in fixed.items():
            if value not in (None, getattr(earlier, name)):
                raise rcnn_io.ConfigError(
                    f"{args.init} has the {name} {getattr(earlier, name)}. Leave that flag out."
                )
        detector = replace(
            earlier,
            classes=classes,
            scale=args.scale or earlier.scale,
            rois=args.rois or earlier.rois,
        )
    else:
        detector = _new_detector(args, classes)
    return replace(detector, fit_boxes=bool(detector.masks and (args.augment or args.tile)))


def _new_detector(args: argparse.Namespace, classes: list[str]) -> Detector:
    if args.model is None:
        raise rcnn_io.ConfigError("Give --model, or --init with a run to start from.")
    tiny = args.backbone in (None, "tiny")
    if args.model != "faster":
        anchor_scales = [6.0 if tiny else 8.0]
    else:
        anchor_scales = [1.5, 2.5, 4] if args.data == "shapes" else [4, 8, 16, 32]
    return Detector(
        args.model,
        args.backbone or "tiny",
        classes=classes,
        scale=args.scale or ((128, 192) if args.data == "shapes" else (600, 1000)),
        width=args.width or (32 if tiny else 256),
        anchor_scales=args.anchor_scales or anchor_scales,
        rois=args.rois or (32 if tiny else 128),
        masks=args.masks if args.model == "mask" else None,
    )


def batch_size(args: argparse.Namespace, detector: Detector) -> int:
    each = 4 if detector.backbone == "tiny" else 1
    return int(args.batch_size or each * len(runs.contexts(args)))


def augmentations(args: argparse.Namespace) -> list[Any]:
    steps: list[Any] = [rcnn_io.Flip(), rcnn_io.Flip(0.5 * args.flip_vertical, vertical=True)]
    if args.tile:
        steps.append(rcnn_io.Tile(args.tile))
    for name, step in STEPS.items():
        if name in args.augment:
            steps.append(rcnn_io.Until(args.augment_until, step) if args.augment_until else step)
    return steps


def choose_shapes(
    args: argparse.Namespace, roidb: rcnn_io.Roidb, detector: Detector
) -> dict[str, Any]:
    """The loader's options that decide its shapes. A run keeps them, for its resume."""
    shapes = rcnn_io.suggest_shapes(
        roidb,
        detector.cfg,
        batch_size(args, detector),
        args.padding,
        aspect_grouping=8,
        augment=augmentations(args),
        box_counts=3 if detector.masks == "full" else 1,
    )
    return {**shapes, "aspect_grouping": 8}


def first_shapes(detector: Detector) -> dict[str, Any]:
    """Of the runs that do not keep theirs."""
    return {"pad_boxes_to": 8 if detector.masks else 32, "aspect_grouping": True}


def make_loader(
    args: argparse.Namespace,
    roidb: rcnn_io.Roidb,
    detector: Detector,
    shapes: dict[str, Any],
    kv: Any,
) -> Any:
    options: dict[str, Any] = {
        "batch_size": batch_size(args, detector),
        "shuffle": True,
        "ctx": runs.contexts(args),
        "work_load_list": args.work_load,
        "anchor_scales": detector.anchor_scales,
        "anchor_ratios": RATIOS,
        "allowed_border": math.inf,
        "augment": augmentations(args),
        "masks": detector.masks,
        "num_parts": kv.num_workers,
        "part_index": kv.rank,
        "seed": args.seed,
        **shapes,
    }
    inputs = detector.features(), roidb, detector.cfg
    if detector.model == "faster":
        return rcnn_io.AnchorLoader(*inputs, feat_stride=detector.strides[0], **options)
    return rcnn_io.PyramidAnchorIterator(*inputs, feat_strides=detector.strides, **options)


def make_module(detector: Detector, loader: Any, work_load: list[float] | None) -> Buckets:
    symbol = detector.training()
    module = Buckets(
        lambda _: (symbol, loader.data_name, loader.label_name),
        loader.default_bucket_key,
        context=loader.ctx,
        work_load_list=work_load,
        fixed_param_names=[
            name for name in symbol.list_arguments() if name.startswith(backbones.FROZEN)
        ],
    )
    module.bind(*loader.infer_shape())  # the largest shapes, whose memory all buckets share
    small, usual = mx.init.Normal(0.001), mx.init.Xavier(factor_type="in", magnitude=2)
    module.init_params(mx.init.Mixed([".*_(score|delta)_weight", ".*"], [small, usual]))
    return module


def load_start(args: argparse.Namespace, detector: Detector, module: Buckets) -> None:
    """An earlier run's weights or ImageNet's, where there are any. The rest stay random."""
    if args.init:
        state, (weights, statistics) = runs.load_checkpoint(args.init)
        given = {**weights, **statistics}
        if state["detector"]["classes"] != detector.classes:
            given = {
                name: value for name, value in given.items() if not name.startswith(CLASS_LAYERS)
            }
    elif detector.backbone != "tiny":
        given = backbones.imagenet_weights(detector.backbone, args.weights)
    else:
        return
    weights, statistics = (
        {k: given.get(k, v) for k, v in part.items()} for part in module.get_params()
    )
    module.set_params(weights, statistics)
