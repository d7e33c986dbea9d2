"""Keeps a window of planned batches in the workers' hands, and delivers them in order."""

from __future__ import annotations

import os
import weakref
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from time import perf_counter
from typing import Any, NamedTuple

from rcnn_io import files
from rcnn_io.errors import ConfigError, DataError
from rcnn_io.pipeline.faults import PathCheck, Skipped, find_faults
from rcnn_io.pipeline.fill import Filler
from rcnn_io.pipeline.memory import Block, Memory
from rcnn_io.pipeline.plan import Part, Planner, SamplePlan, plan_sample
from rcnn_io.pipeline.pool import Group, Pool, Stalled
from rcnn_io.pipeline.recipe import Recipe
from rcnn_io.pipeline.schedule import SAMPLE, SUBSTITUTE, Schedule, key_of
from rcnn_io.pipeline.stats import Tally
from rcnn_io.types import Array

_MOST_SUBSTITUTES = 1000
_PLANNED_AT_ONCE = 32  # images; planning one alone, on cold caches, costs several times as much
_HELD_BY_THE_USER = 3  # Module.fit holds two batches, and the engine may still be reading a third


class Place(NamedTuple):
    epoch: int
    position: int


class Origin(NamedTuple):
    """Where a delivered batch came from."""

    place: Place
    samples: list[SamplePlan]
    pad: int
    names: dict[str, str]
    masks: str | None


@dataclass
class _Pending:
    place: Place
    attempts: Counter[int]
    """How many records have failed in each slot."""
    pad: int = 0
    parts: list[Part] = field(default_factory=list)
    error: Exception | None = None
    """Raised while planning, and kept until the batch's turn."""
    leases: list[dict[str, tuple[Block, Array]]] = field(default_factory=list)
    group: Group | None = None
    nbytes: int = 0

    @property
    def samples(self) -> list[SamplePlan]:
        return [sample for part in self.parts for sample in part.samples]


class Stream:
    """Plans and allocates in the caller's thread. Workers only fill, and never refer back here."""

    def __init__(self, recipe: Recipe, new_block: Callable[[int], Block]) -> None:
        self._recipe, self._options = recipe, recipe.options
        self.schedule, self.planner = Schedule(recipe), Planner(recipe)
        self.skipped, self.tally = Skipped(recipe), Tally()
        self.place, self.closed = Place(0, 0), False
        self._known_bad: set[int] = set()
        for row, message in find_faults(recipe):
            if self._options.on_error == "raise":
                raise DataError(message)
            self._known_bad.add(row)
            self.skipped.add(row, message)
        self.planner.check_records()
        blocks = (self._options.prefetch_count + _HELD_BY_THE_USER) * len(recipe.parts)
        self._memory = Memory(new_block, blocks, 2 * self._options.prefetch_bytes)
        self._window: deque[_Pending] = deque()
        self._start_pool()
        try:
            if self._options.on_error == "raise":
                (error,) = self._wait(self._pool.submit([PathCheck(recipe.columns)]))
                if error:
                    raise error
            self.upcoming()
        except BaseException:
            self.close()
            raise

    def upcoming(self) -> list[Part]:
        """The plan of the next batch, which at the end of an epoch is the next epoch's first."""
        self._top_up()
        if self._window[0].error:
            raise self._window[0].error
        return self._window[0].parts

    def next(self) -> tuple[list[dict[str, Any]], list[Part], Origin]:
        """Each part's tensors and plan. A batch that fails is passed over; a stalled one is not."""
        start = perf_counter()
        if not self._window or self._pid != os.getpid():
            self._top_up()
        if self.place.position >= self.schedule.batches:
            raise StopIteration
        batch, tallies = self._finish_head()
        tensors = [
            {key: block.export(view) for key, (block, view) in leases.items()}
            for leases in batch.leases
        ]
        batch.leases.clear()
        self._advance()
        self._top_up()
        for tally in tallies:
            self.tally.add(tally)
        self.tally.waited += perf_counter() - start
        names, masks = self._recipe.names, self._options.masks
        return tensors, batch.parts, Origin(batch.place, batch.samples, batch.pad, names, masks)

    def is_ready(self, everything: bool = False) -> bool:
        """Whether the workers have finished the next batch, or all that they were given."""
        batches = list(self._window)[: None if everything else 1]
        return all(batch.group.done for batch in batches if batch.group)

    def seek(self, place: Place, seed: int | None = None) -> None:
        """Keeps what has been prefetched, if it starts at `place`."""
        reseeded = seed not in (None, self._recipe.seed)
        if reseeded and seed is not None:
            self._recipe.seed = seed
            self.schedule = Schedule(self._recipe)
        if reseeded or (self._window and self._window[0].place != place):
            self._drop_window()
        self.place = place

    def close(self) -> None:
        self.closed = True
        self._close_pool()
        self._drop_window()
        self._memory.clear()

    def _start_pool(self) -> None:
        self._pid = os.getpid()
        self._pool = Pool(self._options.worker_count)
        self._close_pool = weakref.finalize(self, self._pool.close)  # also runs at exit

    def _restart_pool(self) -> None:
        self._drop_window()
        self._close_pool()
        self._start_pool()

    def _drop_window(self) -> None:
        for batch in self._window:
            if batch.group:
                batch.group.cancelled = True
        self._window.clear()

    def _advance(self) -> None:
        self._window.popleft()
        self.place = Place(self.place.epoch, self.place.position + 1)

    def _check_open(self) -> None:
        if self.closed:
            raise ConfigError("The loader is closed. Make a new one.")

    def _top_up(self) -> None:
        self._check_open()
        if self._pid != os.getpid():  # threads do not survive a fork
            self._restart_pool()
        start, options = perf_counter(), self._options
        if len(self._window) < options.prefetch_count:
            for _ in range(options.prefetch_count + _PLANNED_AT_ONCE // options.batch_size):
                self._window.append(self._plan(self._next_unplanned(), Counter()))
        nbytes = 0
        for n, batch in enumerate(islice(self._window, options.prefetch_count)):
            nbytes += batch.nbytes
            if n and nbytes > options.prefetch_bytes:
                break
            self._launch(batch)
        self.tally.plan += perf_counter() - start

    def _next_unplanned(self) -> Place:
        epoch, position = self._window[-1].place if self._window else self.place
        position += bool(self._window)
        return Place(epoch, position) if position < self.schedule.batches else Place(epoch + 1, 0)

    def _plan(self, place: Place, attempts: Counter[int]) -> _Pending:
        batch = _Pending(place, attempts)
        try:
            rows, batch.pad = self.schedule.batch(*place)
            samples = [self._plan_slot(batch, slot, row) for slot, row in enumerate(rows)]
            batch.parts = [self.planner.part(samples[part]) for part in self._recipe.parts]
            batch.nbytes = sum(t.nbytes for part in batch.parts for t in part.tensors.values())
        except Exception as error:
            batch.error = error
        return batch

    def _plan_slot(self, batch: _Pending, slot: int, row: int) -> SamplePlan:
        seed, epoch = self._recipe.seed, batch.place.epoch
        number = self.schedule.first_slot(batch.place.position) + slot
        for attempt in range(batch.attempts[slot], _MOST_SUBSTITUTES):
            if attempt:
                row = key_of(seed, SUBSTITUTE, epoch, number, attempt) % len(self._recipe.columns)
            if row not in self._known_bad:
                batch.attempts[slot] = attempt
                return plan_sample(self._recipe, row, key_of(seed, SAMPLE, epoch, number, attempt))
        raise DataError(f"{_MOST_SUBSTITUTES} records in a row were bad. Run `rcnn-io check`.")

    def _launch(self, batch: _Pending) -> None:
        if batch.group or batch.error:
            return
        fillers, batch.leases = [], []
        for part in batch.parts:
            leases = {key: self._memory.take(key, tensor) for key, tensor in part.tensors.items()}
            arrays = {key: view for key, (_, view) in leases.items()}
            fillers += [
                Filler(self._recipe, part, slot, arrays) for slot in range(len(part.samples))
            ]
            batch.leases.append(leases)
        batch.group = self._pool.submit(fillers)

    def _finish_head(self) -> tuple[_Pending, list[Tally]]:
        while True:
            batch = self._window[0]
            self._launch(batch)
            results: list[Any] = self._wait(batch.group) if batch.group else [batch.error]
            failed = {n: each for n, each in enumerate(results) if isinstance(each, BaseException)}
            if not failed:
                return batch, results
            for slot, error in failed.items():
                if batch.error or self._options.on_error == "raise" or type(error) is not DataError:
                    self._advance()
                    if isinstance(error, StopIteration):  # must not pass for the epoch's end
                        raise RuntimeError("A worker raised StopIteration") from error
                    raise error
                self.skipped.add(batch.samples[slot].row, str(error))
            self._window[0] = self._plan(batch.place, batch.attempts + Counter(list(failed)))

    def _wait(self, group: Group) -> list[Any]:
        try:
            self._pool.wait(group, self._options.timeout)
        except Stalled as stalled:
            self._restart_pool()
            name = files.name_of(getattr(stalled.task, "reading", None))
            raise DataError(
                f"Loading {name} has stalled for {self._options.timeout:g} s. "
                "Check the disk or mount that it is on, or raise timeout=."
            ) from None
        self._check_open()
        return group.results
