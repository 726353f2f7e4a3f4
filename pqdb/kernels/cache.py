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
from pqdb.platform import code, package

_CHECKSUM_BYTES = 32
_IMPORT = re.compile(r"^from pqdb\.([\w.]+) import (\([^)]*|[\w ,]*)", re.MULTILINE)
_CODE_SETTINGS = re.compile(r"NUMBA_(OPT|\w*(VECTORIZE|AVX|BOUNDSCHECK|DEBUGINFO|LIFETIMES|LLVM|SVML)\w*)")


@cache
def _toolchain() -> str:
    """A digest of all that decides the machine code, other than pqdb's source."""
    numba = importlib.util.find_spec("numba")  # importing it would take half a second
    version = Path(numba.origin if numba and numba.origin else "").with_name("_version.py")
    settings = sorted(item for item in os.environ.items() if _CODE_SETTINGS.fullmatch(item[0]))
    versions = code.llvmlite_version(), version.is_file() and version.read_bytes()
    described = repr((sys.platform, code.architecture(), cpu.target(), versions, settings))
    return hashlib.sha256(described.encode()).hexdigest()[:16]


@cache
def own_folder() -> Path:
    home = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.path.abspath(os.path.expanduser(home)), "pqdb", _toolchain())


def installed_folder() -> Path:
    """Inside the package, so that every user finds it."""
    return package.LOCATION / "__pycache__" / "kernels" / _toolchain()


@cache
def _source(module: str) -> bytes:
    """Empty for a name that is no module's."""
    path = module.replace(".", "/") + ".py"
    return package.read(path) if package.has(path) else b""


@cache
def _with_imports(module: str) -> list[str]:
    """The module, and then all of pqdb's that it imports, directly or not."""
    modules = [module]
    for each in modules:
        modules += [imported for imported in _imports(each) if imported not in modules]
    return modules


@cache
def _imports(module: str) -> list[str]:
    if module.startswith("platform."):  # it imports errors and locks, which shape no machine code
        return []
    found = []
    for parent, names in _IMPORT.findall(_source(module).decode()):
        for name in re.findall(r"(\w+)(?: as \w+)?", names):
            homes = parent, f"{parent}.{name}", f"{parent}.__init__"
            found.append(next(filter(_source, homes), None))
    return list(filter(None, dict.fromkeys(found)))


def has_sources() -> bool:
    """Without them, as when only .pyc files are installed, no stored kernel could be known to be current."""
    return bool(_source("kernels.compiler"))


def kernel_names() -> list[str]:
    """In the modules that need the compiler, the public functions that return `int` and are no helpers."""
    modules = [path.removesuffix(".py").replace("/", ".") for path in package.paths() if path.endswith(".py")]
    return [
        f"{module}.{node.name}"
        for module in filter(_needs_compiler, modules)
        for node in ast.parse(_source(module)).body
        if isinstance(node, ast.FunctionDef) and _is_kernel(node)
    ]


def _needs_compiler(module: str) -> bool:
    imported = _with_imports(module)[1:]
    return "kernels.compiler" in imported or "kernels.lanes" in imported


def _is_kernel(function: ast.FunctionDef) -> bool:
    is_public = not function.decorator_list and not function.name.startswith("_")
    return is_public and function.returns is not None and ast.unparse(function.returns) == "int"


@cache
def _file_name(name: str) -> str:
    module = name.rpartition(".")[0]
    sources = b"".join(map(_source, [*_with_imports(module), *_with_imports("kernels.compiler")]))
    return f"{name}-{hashlib.sha256(sources).hexdigest()[:16]}"


@cache
def _places(name: str) -> list[Path]:
    if not has_sources():
        return []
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
        checksum, image = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if hashlib.sha256(image).digest() == checksum:
            return image
    return None


def _make_public(folder: Path) -> None:
    """Whatever the umask, since an image may be built by one user and run by another."""
    if not folder.is_dir():
        _make_public(folder.parent)
        folder.mkdir(exist_ok=True)
        if folder.name != ".cache":  # which is the user's own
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
