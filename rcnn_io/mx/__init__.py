"""Everything that needs MXNet."""

try:
    import mxnet  # noqa: F401
except ModuleNotFoundError as error:
    raise ImportError(
        f"This needs MXNet ({error}). Install the extra rcnn-io[cpu], or rcnn-io[cu112] for GPUs. "
        "ArrayLoader works without it."
    ) from error
except AttributeError as error:
    raise ImportError(
        "MXNet 1.9.1 does not import with NumPy 1.24 or later. The extras rcnn-io[cpu] and "
        "rcnn-io[cu112] pin NumPy. On Python 3.12, run `import numpy; numpy.bool = bool` first."
    ) from error
