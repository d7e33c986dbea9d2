"""Names for the values that every layer passes around."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, Union

from numpy.random import Generator, RandomState
from numpy.typing import NDArray

Array = NDArray[Any]
Size = tuple[int, int]
"""Height, width."""
Shape = tuple[int, ...]
Matrix = tuple[float, float, float, float, float, float]
"""A 2 × 3 affine map of (x, y), row by row. Pixel i covers [i, i + 1)."""
Window = tuple[int, int, int, int]
"""Left, top, right and bottom edges, in whole pixels."""
Record = Mapping[str, Any]
Records = Sequence[Record]
PathLike = Union[str, "os.PathLike[str]"]
Seed = Union[Generator, RandomState, int, None]
