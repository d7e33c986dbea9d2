"""`rcnn-io bench`: the loaders beside OpenCV's bare pass. docs/speed.md gives the method."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import cv2
import numpy as np

from rcnn_io import validate
from rcnn_io.cli import terminal
from rcnn_io.cli.workloads import WORKLOADS
from rcnn_io.mx.demo import pooled_features
from rcnn_io.mx.loaders import AnchorLoader, PyramidAnchorIterator
from rcnn_io.roidb import Roidb
from rcnn_io.sample.augment import ColorJitter, Flip, ScaleJitter
from rcnn_io.sample.warp import scale_for

_IMAGES = 160


class Case(NamedTuple):
    name: str
    workload: str
    batch: int = 2
    workers: int | None = 1
    options: Mapping[str, Any] = {}
    busy: str = ""

    @property
    def plain(self) -> Case:
        """What a variant is compared with."""
        return Case(self.workload, self.workload)


CASES = [
    *(Case(name, name, batch) for name in WORKLOADS for batch in (1, 2, 8)),
    *(Case(name, name, workers=2) for name in WORKLOADS),
    Case("mask", "c4", options={"masks": "full"}),
    Case("box-mask", "c4", options={"masks": "box"}),
    Case("augment", "fpn", options={"augment": [Flip(), ScaleJitter(), ColorJitter()]}),
    Case("compact", "fpn", options={"dtype": "uint8", "sparse_labels": True}),
    Case("busy-consumer", "fpn", workers=None, busy="consumer"),
    Case("busy-thread", "fpn", workers=None, busy="thread"),
]


def make_loader(case: Case, roidb: Roidb) -> Any:
    cfg, anchors = WORKLOADS[case.workload]
    kind = PyramidAnchorIterator if anchors.pyramid else AnchorLoader
    strides: Any = anchors.strides if anchors.pyramid else anchors.strides[0]
    shape = strides, anchors.scales[0], anchors.ratios[0], anchors.border
    features, options = pooled_features(anchors.strides), {"workers": case.workers, **case.options}
    return kind(features, roidb, cfg, case.batch, True, None, None, *shape, True, seed=0, **options)


def bench(roidb: Roidb, names: Sequence[str], rounds: int) -> list[dict[str, Any]]:
    validate.known("a benchmark", names, sorted({case.name for case in CASES}))
    chosen = [case for case in CASES if case.name in names or not names]
    cases = [case for case in CASES if case in chosen or case in [each.plain for each in chosen]]
    roidb = roidb[np.tile(np.arange(len(roidb))[:_IMAGES], max(_IMAGES // len(roidb), 1))]
    cv2.setNumThreads(0)
    best: list[dict[str, float]] = [{} for _ in cases]
    with ExitStack() as stack:
        loaders = [stack.enter_context(make_loader(case, roidb)) for case in cases]
        for n in terminal.progress(list(range(len(cases))) * rounds, "Timing"):
            for key, value in _round(cases[n], loaders[n], roidb).items():
                best[n][key] = min(best[n].get(key, math.inf), value)
    rows = []
    for case, figures, loader in zip(cases, best, loaders):
        plain = best[cases.index(case.plain)]
        rows.append(
            {
                "name": case.name,
                "batch": case.batch,
                "workers": loader._recipe.options.worker_count,
                **figures,
                "to_bare": figures["ms"] / figures["bare_ms"],
                "to_plain": figures["ms"] / plain["ms"],
                "to_plain_bare": figures["ms"] / plain["bare_ms"],
                "stage_ms": loader.stats()["stage_ms"],
            }
        )
    return rows


def print_table(rows: list[dict[str, Any]]) -> None:
    keys = ("ms", "cpu_ms", "bare_ms", "to_bare", "to_plain", "megabytes")
    terminal.table(
        ["workload", "batch", "workers", "ms", "CPU ms", "bare ms", "× bare", "× plain", "MB"],
        (
            [row["name"], row["batch"], row["workers"], *(f"{row[k]:.2f}" for k in keys)]
            for row in rows
        ),
    )
    terminal.say("Per image, best round. Plain is the same fpn or c4 at batch 2 on one worker.")


def _round(case: Case, loader: Any, roidb: Roidb) -> dict[str, float]:
    with _busy_thread(case.busy == "thread"):
        epoch(case, loader)  # uses up what was prefetched while others were being timed
        start, cpu = time.perf_counter(), time.process_time()
        batches = epoch(case, loader)
        seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
    while not loader._stream.is_ready(everything=True):
        time.sleep(0.005)
    images = len(batches) * case.batch
    return {
        "ms": 1000 * seconds / images,
        "cpu_ms": 1000 * cpu / images,
        "bare_ms": 1000 * bare_pass(case, roidb, batches) / images,
        "megabytes": sum(nbytes for _, nbytes in batches) / images / 1e6,
    }


def epoch(case: Case, loader: Any) -> list[tuple[list[int], int]]:
    """Each batch's rows and bytes."""
    batches = []
    for batch in loader:
        batches.append((batch.index, batch.provide_data + batch.provide_label))
        while case.busy == "consumer" and not loader._stream.is_ready():
            sum(n * n for n in range(100))
    loader.reset()
    return [
        (rows.tolist(), sum(math.prod(d.shape) * np.dtype(d.dtype).itemsize for d in described))
        for rows, described in batches
    ]


def bare_pass(case: Case, roidb: Roidb, batches: list[tuple[list[int], int]]) -> float:
    sides, paths = WORKLOADS[case.workload].cfg.scales[0], [record["image"] for record in roidb]
    memory = np.ones(max(nbytes for _, nbytes in batches), np.uint8)
    start = time.perf_counter()
    for rows, nbytes in batches:
        for row in rows:
            image: Any = cv2.imread(paths[row])
            scale = scale_for(image.shape[:2], sides)
            cv2.resize(image, None, fx=scale, fy=scale)
        memory[:nbytes].fill(0)
    return time.perf_counter() - start


@contextmanager
def _busy_thread(wanted: bool) -> Iterator[None]:
    stop = threading.Event()

    def spin() -> None:
        while wanted and not stop.is_set():
            sum(n * n for n in range(100))

    thread = threading.Thread(target=spin)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
