"""What train.py and evaluate.py share: their data and device flags, and the files of a run."""

from __future__ import annotations

import argparse
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mxnet as mx

import rcnn_io

# Images and seed of each split of the drawn data set.
_SHAPES = {"train": (2000, 1), "val": (200, 2), "test": (200, 3)}


def add_shared_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", required=True, help="a COCO file, a VOC folder, a .pkl or .rec, or 'shapes'")
    add("--images", help="the images' folder, if it is not in a usual place")
    add("--image-set", help="a VOC list such as trainval; for shapes, train, val or test")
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
    args: argparse.Namespace, split: str, classes: list[str] | None = None
) -> rcnn_io.Roidb:
    if args.data == "shapes":
        split = args.image_set or split
        if split not in _SHAPES:
            raise rcnn_io.ConfigError(f"shapes has the image sets {list(_SHAPES)}, not {split!r}")
        return rcnn_io.load_coco(rcnn_io.make_shapes(args.run / f"shapes-{split}", *_SHAPES[split]))
    named = None if Path(args.data).suffix in (".pkl", ".rec") else classes
    return rcnn_io.load_dataset(
        args.data, images=args.images, image_set=args.image_set, classes=named
    )


def save_checkpoint(
    run: Path, module: mx.mod.Module, state: dict[str, Any], optimizer: bool
) -> None:
    """checkpoint.json changes last, in one rename, so an interrupted save leaves the one before."""
    old = [path for path in run.glob("model-[0-9]*") if path.stem != f"model-{state['step']:04d}"]
    module.save_checkpoint(str(run / "model"), state["step"], optimizer)
    (run / "checkpoint.tmp").write_text(json.dumps(state, indent=1))
    (run / "checkpoint.tmp").replace(run / "checkpoint.json")
    for path in old:
        path.unlink()


def load_checkpoint(run: Path) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """The saved state, weights and batch statistics."""
    if not (run / "checkpoint.json").exists():
        raise rcnn_io.ConfigError(f"{run} holds no checkpoint. Give --run as it was for training.")
    state = json.loads((run / "checkpoint.json").read_text())
    return state, *mx.model.load_params(str(run / "model"), state["step"])


def run_main(main: Callable[[], None]) -> None:
    try:
        main()
    except (rcnn_io.DataError, rcnn_io.ConfigError) as error:
        raise SystemExit(f"error: {error}") from None
