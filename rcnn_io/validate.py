"""Checks on option values. Each returns the value in its plain form, or raises ConfigError."""

from __future__ import annotations

import difflib
import math
from collections.abc import Collection, Iterable
from numbers import Real
from typing import Any, TypeVar

import numpy as np

from rcnn_io.errors import ConfigError
from rcnn_io.types import Seed

T = TypeVar("T")


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def whole(name: str, value: Any, least: int = 1) -> int:
    if not (_is_number(value) and least <= value < math.inf and value == int(value)):
        raise ConfigError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def number(name: str, value: Any, least: float = -math.inf, most: float = math.inf) -> float:
    if not (_is_number(value) and least <= value <= most):
        raise ConfigError(f"{name} must be a number from {least:g} to {most:g}, not {value!r}")
    return float(value)


def share(name: str, value: Any) -> float:
    if not (_is_number(value) and 0 < value <= 1):
        raise ConfigError(f"{name} must be a number above 0 and at most 1, not {value!r}")
    return float(value)


def numbers(
    name: str, values: Any, count: int | None = None, positive: bool = False
) -> tuple[float, ...]:
    items = np.array(values, dtype=object).ravel().tolist()
    least = 0 if positive else -math.inf
    fits = len(items) == count if count else len(items) > 0
    if not (fits and all(_is_number(item) and least < item < math.inf for item in items)):
        kind = "positive" if positive else "finite"
        raise ConfigError(
            f"{name} must be a list of {count or 'one or more'} {kind} numbers, not {values!r}"
        )
    return tuple(map(float, items))


def interval(name: str, values: Any, most: float = math.inf) -> tuple[float, float]:
    low, high = numbers(name, values, 2, positive=True)
    if not low <= high <= most:
        raise ConfigError(f"{name} must be (low, high) with low ≤ high ≤ {most:g}, not {values!r}")
    return low, high


def size(name: str, values: Any) -> tuple[int, int]:
    first, second = numbers(name, values, 2, positive=True)
    return whole(name, first), whole(name, second)


def flag(name: str, value: Any) -> bool:
    if not (isinstance(value, (int, np.integer, np.bool_)) and value in (0, 1)):
        raise ConfigError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def choice(name: str, value: T, allowed: Collection[object]) -> T:
    if value not in list(allowed):
        raise ConfigError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}")
    return value


def known(kind: str, names: Iterable[str], allowed: Collection[str]) -> None:
    for name in names:
        if name not in allowed:
            close = difflib.get_close_matches(str(name), allowed, 1)
            fix = f"Did you mean {close[0]!r}?" if close else f"Choose from {', '.join(allowed)}."
            raise ConfigError(f"{name!r} is not {kind}. {fix}")


def generator(rng: Seed) -> np.random.Generator:
    """None draws from NumPy's global stream, so an old script's `np.random.seed` still holds."""
    if isinstance(rng, np.random.Generator):
        return rng
    if rng is None or isinstance(rng, np.random.RandomState):
        rng = int((rng or np.random).randint(2**31))
    return np.random.default_rng(whole("rng", rng, 0))


def store(frozen: object, **values: object) -> None:
    """Puts checked values in place of the given ones, in a frozen dataclass's `__post_init__`."""
    for name, value in values.items():
        object.__setattr__(frozen, name, value)
