"""Which records make up each batch: a pure function of the seed, the epoch and the position."""

from __future__ import annotations

import hashlib

import numpy as np
from numpy.random import Generator

from rcnn_io.errors import ConfigError, DataError
from rcnn_io.pipeline.recipe import Recipe
from rcnn_io.roidb import Columns
from rcnn_io.types import Array

ORDER, SAMPLE, SUBSTITUTE = range(3)


def key_of(seed: int, purpose: int, epoch: int, slot: int = 0, attempt: int = 0) -> int:
    """128 random bits for one place in a run."""
    text = b"%d %d %d %d %d" % (seed, purpose, epoch, slot, attempt)
    return int.from_bytes(hashlib.blake2b(text, digest_size=16).digest(), "little")


class Schedule:
    """A step is one batch on each part. Every part works out the same steps, and takes its own."""

    def __init__(self, recipe: Recipe) -> None:
        columns, options = recipe.columns, recipe.options
        if not len(columns):
            raise DataError("The roidb is empty. Check its annotation file and any filtering.")
        self._seed, self._options, self._records = recipe.seed, options, len(columns)
        self._groups = _aspect_groups(columns, options.aspect_grouping)
        threshold = options.repeat_threshold
        self._repeats = _repeat_factors(columns, threshold) if threshold else None
        self._total: int = len(columns) if self._repeats is None else round(self._repeats.sum())
        self._step: int = options.batch_size * options.num_parts
        self._whole_steps: int = self._total // self._step
        left = self._total % self._step
        self.batches = self._whole_steps + (left > 0 and options.last_batch == "pad")
        self._cached: tuple[int, Array] | None = None
        if not self.batches:
            raise ConfigError(
                f"The roidb has {len(columns)} records, fewer than one batch: batch_size="
                f"{options.batch_size} × num_parts={options.num_parts}. "
                "Lower batch_size, or use last_batch='pad'."
            )

    def batch(self, epoch: int, position: int) -> tuple[list[int], int]:
        """This part's rows, and how many at the end are only there to fill the batch."""
        if self._cached is None or self._cached[0] != epoch:
            self._cached = (
                epoch,
                self._order(np.random.default_rng(key_of(self._seed, ORDER, epoch))),
            )
        order, options = self._cached[1], self._options
        step = order[position * self._step :][: self._step]
        share, extra = divmod(len(step), options.num_parts)
        start = options.part_index * share + min(options.part_index, extra)
        rows = step[start:][: share + (options.part_index < extra)].tolist()
        pad = options.batch_size - len(rows)
        return rows + [int(order[i % len(order)]) for i in range(pad)], pad

    def first_slot(self, position: int) -> int:
        """Numbers every image of an epoch, over all parts."""
        return position * self._step + self._options.part_index * self._options.batch_size

    def _order(self, rng: Generator) -> Array:
        rows = (
            np.arange(self._records)
            if self._repeats is None
            else self._repeated(self._repeats, rng)
        )
        if not self._options.shuffle:
            return rows
        rows = rng.permutation(rows)
        if self._groups is not None:
            # The remainder is set aside first, so it is as likely to hold any record.
            whole = rows[: self._whole_steps * self._step]
            grouped = whole[np.argsort(self._groups[whole], kind="stable")]
            batches = grouped.reshape(-1, self._options.batch_size)
            whole[:] = batches[rng.permutation(len(batches))].ravel()
        return rows

    def _repeated(self, factors: Array, rng: Generator) -> Array:
        """Rounds each factor up or down at random, but keeps the total the same in every epoch."""
        rows = rng.permutation(self._records)
        ends = np.cumsum(factors[rows] % 1)
        counts = factors.astype(np.int64)
        extra = self._total - counts.sum()
        if extra:
            points = (np.arange(extra) + rng.random()) * ends[-1] / extra
            np.add.at(counts, rows[np.searchsorted(ends, points).clip(0, len(rows) - 1)], 1)
        return np.repeat(np.arange(self._records), counts)


def _aspect_groups(columns: Columns, grouping: bool | int) -> Array | None:
    if not grouping:
        return None
    aspects = columns.widths / columns.heights
    if grouping is True:
        return np.asarray(aspects >= 1)
    count = min(grouping, len(columns))
    edges = np.quantile(aspects, np.arange(1, count) / count)
    return np.searchsorted(edges, aspects, side="right")


def _repeat_factors(columns: Columns, threshold: float) -> Array:
    """LVIS's rule: the most, over an image's classes, of √(threshold ÷ share of images with it)."""
    real = columns.classes > 0
    pairs = np.unique(columns.owners()[real] << 32 | columns.classes[real])
    _, which, images = np.unique(pairs & 0xFFFFFFFF, return_inverse=True, return_counts=True)
    factors = np.ones(len(columns))
    np.maximum.at(factors, pairs >> 32, np.sqrt(threshold * len(columns) / images)[which])
    return factors
