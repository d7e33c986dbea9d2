"""Joining data sets whose classes are numbered differently."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from rcnn_io import validate
from rcnn_io.errors import ConfigError, DataError
from rcnn_io.roidb import BACKGROUND, MIXTURE, Columns, Mixture, Roidb, columns_of, mixture_of
from rcnn_io.types import Array, Record, Records


def mix(roidbs: Sequence[Records], shares: Sequence[float] | None = None) -> Roidb:
    """One roidb, with the classes joined by name, which a shuffled loader draws in given shares.

    An epoch has as many images as there are records. A small set with a large share is repeated,
    and a large one with a small share is drawn from afresh in each epoch.

    Args:
        roidbs: The data sets. Either all have class names, or none has and their numbers agree.
        shares: Each one's share of the draws, such as [3, 1]. By default they are equal.
    """
    if not isinstance(roidbs, (list, tuple)) or not roidbs:
        raise ConfigError(f"mix takes a list of roidbs, not {roidbs!r}")
    parts = [Roidb(each) for each in roidbs]
    given = [1] * len(parts) if shares is None else shares
    weights = np.array(validate.numbers("shares", given, len(parts), positive=True))
    marked = []
    first = 0
    for number, (part, weight) in enumerate(zip(parts, weights / weights.sum())):
        if not part:
            raise DataError(f"roidb {number} of the mix is empty. Leave it and its share out.")
        columns = columns_of(part)
        whole = Mixture(np.zeros(len(part), int), np.ones(1))
        sets, inner = mixture_of(columns) or whole  # it may be a mix itself
        marks = [(first + n, share) for n, share in enumerate((weight * inner).tolist())]
        rest: list[Record] = [
            {**record, MIXTURE: marks[n]} for record, n in zip(columns.rest, sets.tolist())
        ]
        marked.append(Roidb(replace(columns, rest=rest), part.classes, part.category_ids))
        first += len(marks)
    return join_by_name(marked)


def join_by_name(parts: Sequence[Roidb]) -> Roidb:
    """The classes come in the order in which they are first met."""
    if len({part.classes for part in parts}) == 1:
        return reduce(Roidb.__add__, parts)
    for number, part in enumerate(parts):
        classes = columns_of(part).classes
        if np.any((classes < 0) | ((classes > 0) & (classes >= len(part.classes)))):
            raise DataError(
                f"roidb {number} has a class with no name, so it cannot be joined by name. "
                "Give it the names: Roidb(records, ['__background__', 'cat', …])."
            )
    names = [BACKGROUND, *dict.fromkeys(name for part in parts for name in part.classes[1:])]
    numbers = {name: number for number, name in enumerate(names) if number}
    renumbered = [
        _renumbered(columns_of(part), np.array([0, *map(numbers.get, part.classes[1:])], np.int32))
        for part in parts
    ]
    return Roidb(reduce(Columns.join, renumbered), names)


def _renumbered(columns: Columns, numbers: Array) -> Columns:
    rest = [
        {**record, "ignore_classes": numbers[record["ignore_classes"]]}
        if "ignore_classes" in record
        else record
        for record in columns.rest
    ]
    return replace(columns, rest=rest, classes=numbers[columns.classes])
