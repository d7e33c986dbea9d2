"""Trains Faster R-CNN, FPN or Mask R-CNN with MXNet's `BucketingModule.fit`."""

from __future__ import annotations

import argparse
import json
import logging
import signal
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import mxnet as mx

import backbones
import detection
import rcnn_io
import runs
import training
from models import Detector

log = logging.getLogger("train")


class Finished(Exception):
    """`fit` counts epochs. This stops it after a number of steps, or on a signal."""


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    runs.add_data_flags(parser)
    runs.add_run_flags(parser)
    add = parser.add_argument
    add("--val-set", help="a split to score after each epoch, such as val")
    add("--val-data", help="the data set to score; default: --data")
    add("--limit", type=int, help="train on only this many of the first images")
    add("--model", choices=("faster", "fpn", "mask"))
    add("--backbone", choices=("tiny", *backbones.RESNETS), help="default: tiny")
    add("--weights", type=Path, help="timm's .safetensors for a ResNet; default: from the hub")
    add("--init", type=Path, help="a run to fine-tune; its classes may be others")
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
    add("--augment", choices=training.STEPS, nargs="+", default=[], help="beside mirroring")
    add("--augment-until", type=int, metavar="EPOCH", help="the first epoch without them, from 0")
    add("--tile", type=int, help="train on windows of this side, at full resolution")
    add("--padding", type=float, default=0.15, help="its share of the pixels; more is fewer shapes")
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


@dataclass
class Progress:
    """The `batch_end_callback`: logs, saves, validates and stops."""

    args: argparse.Namespace
    module: training.Buckets
    loader: Any
    state: dict[str, Any]
    """What a checkpoint holds beside the loader's place."""
    steps: int
    validate: Callable[[], dict[str, Any]] | None
    stopped_by: int = 0

    def __post_init__(self) -> None:
        self.start = time.perf_counter()
        self.first_step = self.state["step"]

    def stop(self, number: int, _: object) -> None:
        """A signal's handler. The step ends first, so that what is saved is whole."""
        self.stopped_by = number
        signal.signal(number, signal.SIG_DFL)  # a second one does not wait

    def __call__(self, param: Any) -> None:
        self.state["step"] += 1
        step = self.state["step"]
        is_last = step == self.steps
        if step % 50 == 0 or is_last:
            self._log(step, param.eval_metric)
        if self.validate and (param.locals["end_of_batch"] or is_last) and not self.stopped_by:
            scores = self.validate()
            log.info(f"step {step}: validation AP50 {scores['bbox']['AP50']:.3f}")
            with open(self.args.run / "validation.jsonl", "a") as file:
                print(json.dumps({"step": step, **scores}), file=file)
        stopping = is_last or self.stopped_by  # read once, as a signal may come at any time
        if step % self.args.save_every == 0 or stopping:
            place = self.loader.state_dict(after=param.locals["data_batch"])
            runs.save_checkpoint(
                self.args.run, self.module, {**self.state, "loader": place}, is_local(self.args)
            )
        if stopping:
            raise Finished

    def _log(self, step: int, metric: Any) -> None:
        losses = " ".join(f"{name} {value:.3f}" for name, value in metric.get_name_value())
        metric.reset()
        pace = (time.perf_counter() - self.start) / (step - self.first_step)
        log.info(
            f"step {step}/{self.steps}  {losses}  {pace:.2f} s/step, "
            f"{pace * (self.steps - step) / 60:.1f} min left, "
            f"waiting for data {self.loader.stats()['wait_share']:.1%}"
        )


def is_local(args: argparse.Namespace) -> bool:
    """Otherwise the servers hold Adam's moments."""
    return not args.kv_store.startswith("dist")


def validator(
    args: argparse.Namespace, detector: Detector, module: training.Buckets
) -> Callable[[], dict[str, Any]] | None:
    if not (args.val_set or args.val_data):
        return None
    roidb = runs.load_data(args.val_data or args.data, args.val_set, args, detector.classes)
    rcnn_io.evaluate(roidb, [])  # refuses now what it would refuse after an epoch
    tile = rcnn_io.Tile(args.tile) if args.tile else None

    def validate() -> dict[str, Any]:
        by_image = detection.detect(roidb, detector, module.get_params(), runs.contexts(args), tile)
        return detection.score(roidb, by_image, "coco")

    return validate


def prepare(args: argparse.Namespace, kv: Any) -> Progress:
    image_set = args.image_set or ("train" if args.data == "shapes" else None)
    roidb = runs.load_data(args.data, image_set, args)[: args.limit]
    detector = training.describe_detector(args, roidb)
    saved, params = runs.load_checkpoint(args.run) if args.resume else ({}, None)
    if args.resume:
        shapes = saved.get("shapes") or training.first_shapes(detector)
    else:
        shapes = training.choose_shapes(args, roidb, detector)
    loader = training.make_loader(args, roidb, detector, shapes, kv)
    module = training.make_module(detector, loader, args.work_load)
    if params:
        loader.load_state_dict(saved["loader"])
        module.set_params(*params)
    else:
        training.load_start(args, detector, module)

    step, steps = saved.get("step", 0), args.max_steps or args.epochs * len(loader)
    rate = args.lr or (3e-3 if detector.backbone == "tiny" else 3e-4)
    schedule = mx.lr_scheduler.CosineScheduler(steps, rate, warmup_steps=min(100, steps // 10))
    module.init_optimizer(
        kv, "adam", {"learning_rate": rate, "lr_scheduler": schedule, "begin_num_update": step}
    )
    if args.resume and is_local(args):
        module.load_optimizer_states(str(args.run / f"model-{step:04d}.states"))
    state = {
        "step": step,
        "detector": asdict(detector),
        "category_ids": roidb.category_ids,
        "shapes": shapes,
        "tile": args.tile,
    }
    return Progress(args, module, loader, state, steps, validator(args, detector, module))


def main() -> None:
    args = parse()
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    log.setLevel(logging.INFO)
    # fit warns that the module is already bound and initialised, which is intended.
    logging.getLogger().addFilter(lambda record: "lready" not in record.getMessage())
    warnings.filterwarnings("ignore", "Parameters already initialized")
    mx.random.seed(args.seed)
    kv = mx.kv.create(args.kv_store)
    if kv.rank:
        args.run /= f"rank{kv.rank}"
    if (args.run / "checkpoint.json").exists() and not args.resume:
        raise rcnn_io.ConfigError(f"{args.run} holds a checkpoint. Use --resume, or another --run.")
    args.run.mkdir(parents=True, exist_ok=True)
    progress = prepare(args, kv)
    signal.signal(signal.SIGINT, progress.stop)
    signal.signal(signal.SIGTERM, progress.stop)
    module, loader = progress.module, progress.loader
    log.info(f"Training for {progress.steps} steps, {len(loader)} an epoch")
    metrics = [
        mx.metric.Loss(name.removesuffix("_output"), [name], []) for name in module.output_names
    ]
    with loader, suppress(Finished):
        if progress.state["step"] < progress.steps:
            # Each epoch has a step at least, so `Finished` comes first.
            module.fit(loader, None, metrics, batch_end_callback=progress, num_epoch=progress.steps)
    seconds = time.perf_counter() - progress.start
    log.info(
        f"{progress.state['step']} steps done in {seconds:.0f} s; the checkpoint is in {args.run}"
    )
    if progress.stopped_by:
        raise SystemExit(128 + progress.stopped_by)


if __name__ == "__main__":
    runs.run_main(main)
