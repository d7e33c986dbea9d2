"""`rcnn-io demo`: trains a proposal network and shows that it learnt."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from rich.progress import Progress

from rcnn_io.boxes import bbox_overlaps
from rcnn_io.cli import draw, terminal
from rcnn_io.config import Config
from rcnn_io.errors import DataError
from rcnn_io.mx.demo import ProposalNetwork
from rcnn_io.pipeline.single import get_rpn_batch
from rcnn_io.roidb import Roidb, append_flipped, filter_roidb
from rcnn_io.types import Array

_PROPOSALS = 100
_MOST_HELD_OUT = 100
_CFG = Config(
    scales=[(128, 192)],
    pixel_means=(110,) * 3,
    pixel_stds=(60,) * 3,
    image_stride=32,
    end2end=False,
)


def demo(roidb: Roidb, steps: int, folder: Path) -> None:
    roidb = filter_roidb(roidb)
    if len(roidb) < 2:
        raise DataError(
            "The demo needs two or more images with boxes: one to train on, one to test."
        )
    order = np.random.default_rng(0).permutation(len(roidb))
    count = min(math.ceil(len(roidb) / 5), _MOST_HELD_OUT)
    held_out, train = roidb[order[:count]], roidb[order[count:]]
    network = ProposalNetwork(append_flipped(train), _CFG, steps)
    terminal.say(f"Training on {len(train)} images on {network.contexts}; {count} are held out.")
    title = f"Held-out recall at IoU 0.5 with {_PROPOSALS} proposals"
    terminal.say(
        f"{title}, before: {_recall(held_out, list(network.propose(held_out, _PROPOSALS))):.3f}"
    )
    with network.loader, Progress(console=terminal.err) as bar:
        task = bar.add_task("Module.fit", total=steps)
        network.fit(
            lambda loss: bar.update(task, advance=1, description=f"Module.fit, loss {loss:.3f}")
        )
    proposals = list(network.propose(held_out, _PROPOSALS))
    terminal.say(f"{title}, after: {_recall(held_out, proposals):.3f}")
    terminal.say(
        f"Training waited for data {network.loader.stats()['wait_share']:.1%} of the time."
    )
    folder.mkdir(parents=True, exist_ok=True)
    _picture(held_out[:6], proposals, folder / "proposals.png")
    terminal.say(f"Saved {folder / 'proposals.png'}")


def _recall(roidb: Roidb, proposals: Sequence[Array]) -> float:
    best = [
        bbox_overlaps(r["boxes"], found).max(1, initial=0) for r, found in zip(roidb, proposals)
    ]
    return float(np.mean(np.concatenate(best) >= 0.5))


def _picture(roidb: Roidb, proposals: Sequence[Array], path: Path) -> None:
    figure, grid = draw.panels(2, 3, (3, 4))
    for axes, record, found in zip(grid, roidb, proposals):
        data, label = get_rpn_batch([record], Config(scales=[(384, 576)]))
        draw.image(axes, data["data"][0], "the 10 best proposals, and the truth (dashed)")
        draw.boxes(axes, found[:10] * data["im_info"][0, 2], "lime", 1)
        draw.boxes(axes, label["gt_boxes"], "white", linestyles="dashed")
    figure.savefig(path)
