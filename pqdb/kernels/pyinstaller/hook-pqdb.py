"""PyInstaller runs this file when a program imports pqdb, and reads the variables that it sets."""

from pathlib import PurePosixPath

from pqdb.kernels import cache
from pqdb.platform import package

# Kernels are imported by name.
hiddenimports = sorted({f"pqdb.{name.rpartition('.')[0]}" for name in cache.kernel_names()})

# Data files, and the sources by which kernels are listed and their compiled files are named.
datas = [(str(package.LOCATION / path), str(PurePosixPath("pqdb", path).parent)) for path in package.paths()]
module_collection_mode = {"numba._version": "pyz+py"}  # which is part of those names

# What `pqdb warm-up` has compiled serves every machine with the same processor.
if (compiled := cache.installed_folder()).is_dir():
    datas.append((str(compiled), str(compiled.relative_to(package.LOCATION.parent))))
