"""Where compiled kernels are kept, and which kernels there are.

Numba's own cache misses edits to other files, fails where nothing is writable and trusts damaged files. Ours
is one checksummed file a kernel, named after the processor, the compiler, and the kernel's module with all
that it imports.
"""

import ast
import hashlib
import importlib.util
import os
import re
import sys
import tempfile
from functools import cache
from pathlib import Path

from pqdb.kernels import cpu
from pqdb.platform import code

_PACKAGE = Path(__file__).parent.parent
_INSTALLED = _PACKAGE / "__pycache__"
_IMPORT = re.compile(r"^from pqdb\.([\w.]+) import (\([^)]*|[\w ,]*)", re.MULTILINE)
_SHAPES_CODE = re.compile(r"NUMBA_(OPT|\w*(VECTORIZE|AVX|BOUNDSCHECK|DEBUGINFO|LIFETIMES|LLVM|SVML)\w*)")


@cache
def _toolchain() -> str:
    import llvmlite

    numba = importlib.util.find_spec("numba")  # importing it would take half a second
    version = Path(numba.origin if numba and numba.origin else "").with_name("_version.py")
    settings = sorted(item for item in os.environ.items() if _SHAPES_CODE.fullmatch(item[0]))
    versions = llvmlite.__version__, version.is_file() and version.read_bytes()
    described = repr((sys.platform, code.architecture(), cpu.target(), versions, settings))
    return hashlib.sha256(described.encode()).hexdigest()[:16]


@cache
def own_folder() -> Path:
    home = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.path.abspath(os.path.expanduser(home)), "pqdb", _toolchain())


def installed_folder() -> Path:
    """Inside the package, so that every user finds it."""
    return _INSTALLED / "kernels" / _toolchain()


@cache
def _source(module: str) -> bytes:
    """Empty for a name that is no module's."""
    path = _PACKAGE.joinpath(*module.split(".")).with_suffix(".py")
    return path.read_bytes() if path.is_file() else b""


@cache
def _with_imports(module: str) -> list[str]:
    modules = [module]
    for each in modules:
        for parent, names in _IMPORT.findall(_source(each).decode()):
            imported = [parent, *(f"{parent}.{name}" for name in re.findall(r"\w+", names))]
            modules += [name for name in imported if name not in modules and _source(name)]
    return modules


def kernel_names() -> list[str]:
    """In the modules that need the compiler, the public functions that return `int` and are no helpers."""
    paths = sorted(path.relative_to(_PACKAGE).with_suffix("") for path in _PACKAGE.rglob("*.py"))
    return [
        f"{module}.{node.name}"
        for module in (".".join(path.parts) for path in paths)
        if "kernels.compiler" in _with_imports(module)[1:] or "kernels.lanes" in _with_imports(module)[1:]
        for node in ast.parse(_source(module)).body
        if isinstance(node, ast.FunctionDef) and not node.decorator_list and not node.name.startswith("_")
        if node.returns is not None and ast.unparse(node.returns) == "int"
    ]


@cache
def _file_name(name: str) -> str:
    module = name.rpartition(".")[0]
    sources = b"".join(map(_source, [*_with_imports(module), *_with_imports("kernels.compiler")]))
    if not _source(module):  # installed without its source, so no file could be known to be current
        sources = os.urandom(16)
    return f"{name}-{hashlib.sha256(sources).hexdigest()[:16]}"


@cache
def _places(name: str) -> list[Path]:
    folders = [own_folder()] if os.environ.get("NUMBA_CACHE_DIR") else [own_folder(), installed_folder()]
    return [folder / _file_name(name) for folder in folders]


def holds(name: str) -> bool:
    return any(map(os.path.isfile, _places(name)))


def read(name: str, folder: Path | None = None) -> bytes | None:
    for path in [folder / _file_name(name)] if folder else _places(name):
        try:
            stored = path.read_bytes()
        except OSError:
            continue
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            return stored[32:]
    return None


def _make_public(folder: Path) -> None:
    """Whatever the umask, since an image may be built by one user and run by another."""
    if not folder.is_dir():
        _make_public(folder.parent)
        folder.mkdir(exist_ok=True)
        if folder.name != ".cache":
            folder.chmod(folder.stat().st_mode | 0o555)


def write(name: str, image: bytes, folder: Path) -> None:
    _make_public(folder)
    file, draft = tempfile.mkstemp(dir=folder)
    try:
        with open(file, "wb") as stream:
            stream.write(hashlib.sha256(image).digest() + image)
        os.chmod(draft, 0o644)
        os.replace(draft, folder / _file_name(name))
    finally:
        Path(draft).unlink(missing_ok=True)
