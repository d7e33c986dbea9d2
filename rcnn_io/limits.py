"""Bounds on input, far above what real data sets hold. docs/datasets.md lists them."""

IMAGE_PIXELS = 2**27
IMAGE_BYTES = 2**30
BOXES_PER_IMAGE = 100_000
COORDINATE = 2**24
"""float32 holds every whole number up to here."""
POLYGON_OUTLINE = 2**22
"""In pixels. pycocotools allocates about 80 bytes for each."""
ANNOTATION_BYTES = 2**32
TEXT_BYTES = 2**25
"""One XML or YAML file."""
LIST_BYTES = 2**30
NESTING = 64
TENSOR_ELEMENTS = 2**31 - 1
"""MXNet's wheels index with 32 bits."""
LEVELS = 16
