from glob import glob

from Cython.Build import cythonize
from setuptools import Extension, setup

core = Extension(
    "rcnn_io._native.core",
    ["rcnn_io/_native/core.pyx"],
    include_dirs=["rcnn_io/_native"],
    depends=glob("rcnn_io/_native/*.h"),
    # No fused multiply-add: ties between overlaps must not depend on the processor.
    extra_compile_args=["-O3", "-g0", "-ffp-contract=off"],
)
setup(ext_modules=cythonize([core], build_dir="build"))
