"""What the scripts share: their data and device flags, and the files of a run."""

from __future__ import annotations

import argparse
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mxnet as mx

import rcnn_io
from models import Detector

Params = tuple[dict[str, Any], dict[str, Any]]
"""Weights, and batch statistics."""
# Images and seed of each split of the drawn data set.
_SHAPES = {"train": (2000, 1), "val": (200, 2), "test": (200, 3)}


def add_data_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", required=True, help="a data set's file or folder, or 'shapes'")
    add("--images", help="the images' folder, if it is not in a usual place")
    add("--image-set", help="a split, such as train or trainval")


def add_run_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--ctx", type=_context, nargs="+", help="such as gpu0 gpu1; default: all GPUs, or cpu0 cpu1"
    )
    add("--run", type=Path, default=Path("runs/last"), help="the folder of the checkpoint")


def _context(text: str) -> mx.Context:
    if not (found := re.fullmatch(r"(cpu|gpu):?(\d+)", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a context such as gpu0 or cpu1")
    return mx.Context(found[1], int(found[2]))


def contexts(args: argparse.Namespace) -> list[mx.Context]:
    gpus = [mx.gpu(n) for n in range(mx.context.num_gpus())]
    return args.ctx or gpus or [mx.cpu(0), mx.cpu(1)]


def load_data(
    data: str, image_set: str | None, args: argparse.Namespace, classes: list[str] | None = None
) -> rcnn_io.Roidb:
    if data == "shapes":
        if image_set not in _SHAPES:
            raise rcnn_io.ConfigError(
                f"shapes has the image sets {list(_SHAPES)}, not {image_set!r}"
            )
        made = rcnn_io.make_shapes(args.run / f"shapes-{image_set}", *_SHAPES[image_set])
        return rcnn_io.load_coco(made, classes=classes)
    if Path(data).suffix in (".pkl", ".rec"):  # their classes are already numbered
        classes = None
    return rcnn_io.load_dataset(data, images=args.images, image_set=image_set, classes=classes)


def write(path: Path, content: Any) -> None:
    """As JSON, and in one rename, so that a failure leaves what was there."""
    draft = path.with_suffix(".tmp")
    draft.write_text(json.dumps(content))
    draft.replace(path)


def save_checkpoint(run: Path, module: Any, state: dict[str, Any], optimizer: bool) -> None:
    """checkpoint.json changes last, so an interrupted save leaves the one before."""
    old = [path for path in run.glob("model-[0-9]*") if path.stem != f"model-{state['step']:04d}"]
    module.save(str(run / "model"), state["step"], optimizer)
    write(run / "checkpoint.json", state)
    for path in old:
        path.unlink()
    _export(run, Detector(**state["detector"]), module.get_params())


def _export(run: Path, detector: Detector, params: Params) -> None:
    """Graphs that `mx.model.load_checkpoint(prefix, 0)` opens without this package."""
    graphs = {"inference": detector.detecting()}
    if detector.masks:
        graphs["inference-masks"] = detector.segmenting()
    for name, symbol in graphs.items():
        used = set(symbol.list_inputs())
        own = [{key: value for key, value in part.items() if key in used} for part in params]
        mx.model.save_checkpoint(str(run / "draft"), 0, symbol, *own)
        for suffix in ("symbol.json", "0000.params"):
            (run / f"draft-{suffix}").replace(run / f"{name}-{suffix}")


def load_checkpoint(run: Path) -> tuple[dict[str, Any], Params]:
    if not (run / "checkpoint.json").exists():
        raise rcnn_io.ConfigError(f"{run} holds no checkpoint. Give --run as it was for training.")
    state = json.loads((run / "checkpoint.json").read_text())
    return state, mx.model.load_params(str(run / "model"), state["step"])


def run_main(main: Callable[[], None]) -> None:
    try:
        main()
    except (rcnn_io.DataError, rcnn_io.ConfigError) as error:
        raise SystemExit(f"error: {error}") from None
