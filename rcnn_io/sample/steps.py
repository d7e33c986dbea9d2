"""What may stand in `augment`: a `Transform`, a function, or either `Until` an epoch."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Union

from numpy.random import Generator

from rcnn_io import validate
from rcnn_io.errors import ConfigError
from rcnn_io.sample.custom import Function
from rcnn_io.sample.plan import Bound, Plan
from rcnn_io.types import Array


class Context(Protocol):
    """What a `Transform` may know beside its plan."""

    def another(self) -> Plan:
        """The plan of a random record, after the steps before this one."""

    def boxes(self, plan: Plan) -> list[Array]:
        """For each tile, its objects' (G, 4) left, top, right and bottom on the plan's canvas."""


class Transform(ABC):
    """A geometric step of `augment`. It draws its parameters into a `Plan`, and touches no pixel.

    Images, frames, boxes, masks and keypoints then follow in one warp, so they cannot disagree.

    Example:
        class Shear(Transform):
            def draw(self, plan, rng, context):
                return plan.then((1, rng.uniform(-0.1, 0.1), 0, 0, 1, 0))
    """

    further_records: ClassVar[int] = 0
    """How often `draw` may call `context.another()`."""
    needs_masks: ClassVar[bool] = False

    @abstractmethod
    def draw(self, plan: Plan, rng: Generator, context: Context) -> Plan:
        """The next plan. Draw only from `rng`, so that batches can be made again."""

    def bounds(self, bound: Bound) -> Sequence[Bound]:
        """The canvases that `draw` may make of those in `bound`. By default the size stays."""
        return [bound]


@dataclass(frozen=True)
class Until:
    """A step of `augment` that is switched off from an epoch on.

    Args:
        epoch: The first epoch without the step, from 0.
        step: A `Transform` or a function.
    """

    epoch: int
    step: Transform | Function

    def __post_init__(self) -> None:
        validate.store(self, epoch=validate.whole("Until's epoch", self.epoch, 0))
        if not _is_plain_step(self.step):
            raise ConfigError(f"Until's step must be such as Mosaic(), not {self.step!r}")


Step = Union[Transform, Function, Until]


def checked_steps(name: str, steps: Any) -> tuple[Step, ...]:
    if steps is None:
        return ()
    if isinstance(steps, (list, tuple)) and all(
        isinstance(step, Until) or _is_plain_step(step) for step in steps
    ):
        return tuple(steps)
    raise ConfigError(f"{name} must be a list such as [Flip(), my_function], not {steps!r}")


def _is_plain_step(step: object) -> bool:
    return isinstance(step, Transform) or (callable(step) and not isinstance(step, type))


class Steps:
    """`augment`, sorted into transforms and functions. Without an epoch, all that ever apply."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._steps = [step.step if isinstance(step, Until) else step for step in steps]
        self._ends = [step.epoch if isinstance(step, Until) else math.inf for step in steps]

    def transforms(self, epoch: int = -1) -> list[Transform]:
        return [step for step in self._at(epoch) if isinstance(step, Transform)]

    def functions(self, epoch: int = -1) -> list[Function]:
        return [step for step in self._at(epoch) if not isinstance(step, Transform)]

    def most_records(self) -> int:
        """In one sample."""
        return math.prod(1 + step.further_records for step in self.transforms())

    def bounds(self, start: Bound) -> set[Bound]:
        """What may become of a canvas in any epoch."""
        bounds = {start}
        for step, end in zip(self._steps, self._ends):
            if isinstance(step, Transform):
                after = {each for bound in bounds for each in step.bounds(bound)}
                bounds = after if end == math.inf else bounds | after
        return bounds

    def _at(self, epoch: int) -> list[Transform | Function]:
        return [step for step, end in zip(self._steps, self._ends) if epoch < end]
