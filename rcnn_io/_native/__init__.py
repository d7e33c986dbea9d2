"""Kernels that run without the GIL. `core` checks every size before the C code sees it."""
