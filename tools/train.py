"""Trains Faster R-CNN, FPN or Mask R-CNN with stock `Module.fit`."""

from __future__ import annotations

import argparse
import logging
import math
import time
import warnings
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import mxnet as mx

import backbones
import rcnn_io
import runs
from models import RATIOS, Detector

log = logging.getLogger("train")


class Finished(Exception):
    """`fit` counts epochs. This stops it after a number of steps."""


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    runs.add_shared_flags(parser)
    add = parser.add_argument
    add("--model", choices=("faster", "fpn", "mask"), required=True)
    add("--backbone", choices=("tiny", *backbones.RESNETS), default="tiny")
    add("--weights", type=Path, help="timm's .safetensors for a ResNet; default: from the hub")
    add("--masks", choices=("full", "box"), default="box", help="the mask form, for --model mask")
    add(
        "--scale",
        type=int,
        nargs=2,
        metavar=("SHORT", "LONG"),
        help="default: 600 1000; shapes 128 192",
    )
    add("--width", type=int, help="channels of the pyramid and heads; default: 256; tiny 32")
    add("--anchor-scales", type=float, nargs="+", help="see `rcnn-io anchors`")
    add("--rois", type=int, help="sampled for each image; default: 128; tiny 32")
    add("--flip-vertical", action="store_true", help="for images with no up, such as slides")
    add("--batch-size", type=int, help="over all contexts; default: 1 for each; tiny 4")
    add("--work-load", type=float, nargs="+", help="each context's share of a batch")
    add("--lr", type=float, help="Adam's; default: 0.0003; tiny 0.003")
    add("--epochs", type=int, default=6)
    add("--max-steps", type=int, help="train for this many steps, in place of --epochs")
    add("--save-every", type=int, default=500, help="steps between checkpoints")
    add("--resume", action="store_true", help="go on from the checkpoint in --run")
    add("--kv-store", default="device", help="dist_sync for several machines")
    add("--seed", type=int, default=0)
    return parser.parse_args()


def describe_detector(args: argparse.Namespace, roidb: rcnn_io.Roidb) -> Detector:
    tiny = args.backbone == "tiny"
    classes = roidb.classes or range(
        1 + max(record["gt_classes"].max(initial=1) for record in roidb)
    )
    single_level: list[float] = [1.5, 2.5, 4] if args.data == "shapes" else [4, 8, 16, 32]
    return Detector(
        args.model,
        args.backbone,
        classes=list(map(str, classes)),
        scale=args.scale or ((128, 192) if args.data == "shapes" else (600, 1000)),
        width=args.width or (32 if tiny else 256),
        anchor_scales=args.anchor_scales
        or (single_level if args.model == "faster" else [6.0 if tiny else 8.0]),
        rois=args.rois or (32 if tiny else 128),
        masks=args.masks if args.model == "mask" else None,
    )


def make_loader(args: argparse.Namespace, roidb: rcnn_io.Roidb, detector: Detector, kv: Any) -> Any:
    contexts = runs.contexts(args)
    batch_size = args.batch_size or len(contexts) * (4 if args.backbone == "tiny" else 1)
    inputs = (detector.features(), roidb, detector.cfg, batch_size, True, contexts, args.work_load)
    options: dict[str, Any] = {
        "anchor_scales": detector.anchor_scales,
        "anchor_ratios": RATIOS,
        "allowed_border": math.inf,
        "aspect_grouping": True,
        "augment": [rcnn_io.Flip(), rcnn_io.Flip(0.5 * args.flip_vertical, vertical=True)],
        "masks": detector.masks,
        "pad_boxes_to": 32 if detector.masks is None else 8,  # each new shape costs a rebind
        "num_parts": kv.num_workers,
        "part_index": kv.rank,
        "seed": args.seed,
    }
    if args.model == "faster":
        return rcnn_io.AnchorLoader(*inputs, feat_stride=detector.strides[0], **options)
    return rcnn_io.PyramidAnchorIterator(*inputs, feat_strides=detector.strides, **options)


def make_module(args: argparse.Namespace, detector: Detector, loader: Any) -> mx.mod.Module:
    symbol = detector.training()
    frozen = [name for name in symbol.list_arguments() if name.startswith(backbones.FROZEN)]
    module = mx.mod.Module(
        symbol,
        loader.data_name,
        loader.label_name,
        context=loader.ctx,
        work_load_list=args.work_load,
        fixed_param_names=frozen,
    )
    module.bind(*loader.infer_shape())  # the largest shapes, so that no batch reallocates
    small, usual = mx.init.Normal(0.001), mx.init.Xavier(factor_type="in", magnitude=2)
    module.init_params(mx.init.Mixed([".*_(score|delta)_weight", ".*"], [small, usual]))
    return module


def main() -> None:
    args = parse()
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    log.setLevel(logging.INFO)
    # fit warns that the module is already bound and initialised, which is intended.
    logging.getLogger().addFilter(lambda record: "lready" not in record.getMessage())
    warnings.filterwarnings("ignore", "Parameters already initialized")
    mx.random.seed(args.seed)
    kv = mx.kv.create(args.kv_store)
    run = args.run = args.run / f"rank{kv.rank}" if kv.rank else args.run
    if (run / "checkpoint.json").exists() and not args.resume:
        raise rcnn_io.ConfigError(f"{run} holds a checkpoint. Use --resume, or another --run.")
    run.mkdir(parents=True, exist_ok=True)
    roidb = runs.load_data(args, "train")
    detector = describe_detector(args, roidb)
    loader = make_loader(args, roidb, detector, kv)
    module = make_module(args, detector, loader)

    step, steps = 0, args.max_steps or args.epochs * len(loader)
    if args.resume:
        state, weights, statistics = runs.load_checkpoint(run)
        loader.load_state_dict(state["loader"])
        module.set_params(weights, statistics)
        step = state["step"]
    elif args.backbone != "tiny":
        weights = backbones.imagenet_weights(args.backbone, args.weights)
        own, statistics = (
            {k: weights.get(k, v) for k, v in part.items()} for part in module.get_params()
        )
        module.set_params(own, statistics)
    rate = args.lr or (3e-3 if args.backbone == "tiny" else 3e-4)
    schedule = mx.lr_scheduler.CosineScheduler(steps, rate, warmup_steps=min(100, steps // 10))
    adam = {"learning_rate": rate, "lr_scheduler": schedule, "begin_num_update": step}
    module.init_optimizer(kv, "adam", adam)
    local = not args.kv_store.startswith("dist")  # otherwise the servers hold Adam's moments
    if args.resume and local:
        module.load_optimizer_states(str(run / f"model-{step:04d}.states"))
    first, start = step, time.perf_counter()

    def after_batch(param: Any) -> None:
        nonlocal step
        step += 1
        if step % 50 == 0 or step == steps:
            losses = " ".join(
                f"{name} {value:.3f}" for name, value in param.eval_metric.get_name_value()
            )
            param.eval_metric.reset()
            pace, waiting = (
                (time.perf_counter() - start) / (step - first),
                loader.stats()["wait_share"],
            )
            log.info(
                f"step {step}/{steps}  {losses}  {pace:.2f} s/step, "
                f"{pace * (steps - step) / 60:.1f} min left, waiting for data {waiting:.1%}"
            )
        if step % args.save_every == 0 or step == steps:
            place = loader.state_dict(after=param.locals["data_batch"])
            runs.save_checkpoint(
                run, module, {"step": step, "detector": asdict(detector), "loader": place}, local
            )
        if step == steps:
            raise Finished

    metrics = [mx.metric.Loss(name[: -len("_output")], [name], []) for name in module.output_names]
    with loader, suppress(Finished):
        if step < steps:
            epochs = {"begin_epoch": loader.epoch, "num_epoch": math.ceil(steps / len(loader))}
            module.fit(loader, eval_metric=metrics, batch_end_callback=after_batch, **epochs)
    log.info(
        f"{step} steps done in {time.perf_counter() - start:.0f} s; the checkpoint is in {run}"
    )


if __name__ == "__main__":
    runs.run_main(main)
