"""Fingerprints of values and of code, by which stale results and stale machine code are told from fresh."""

import annotationlib
import ast
import functools
import hashlib
import inspect
import os
import pickle
import site
import sys
import sysconfig
import types
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

OUR_PACKAGES = ("gq_agent", "gq_envs")
_PLAIN = (type(None), bool, int, float, complex, bytes, range, slice, type(...), np.generic)
_CACHED_FUNCTION: type = type(functools.cache(len))
# What Python notes on a class. Some of it appears only once something has looked at the class.
_BOOKKEEPING = {
    "__annotate_func__",
    "__annotations_cache__",
    "__dict__",
    "__doc__",
    "__firstlineno__",
    "__module__",
    "__slotnames__",
    "__weakref__",
    "_abc_impl",
}


def source_digest(paths: Iterable[Path]) -> str:
    """A fingerprint of the Python code in these files and folders. Comments and layout do not count."""
    digest = hashlib.sha256()
    for path in paths:
        for file in sorted(path.rglob("*.py"), key=Path.as_posix) if path.is_dir() else [path]:
            digest.update(ast.dump(ast.parse(file.read_bytes()), annotate_fields=False).encode())
    return digest.hexdigest()[:12]


def is_ours(thing: object) -> bool:
    """Whether a class or function, or else an object's class, is part of this library."""
    owner = thing if isinstance(thing, type | types.FunctionType) else type(thing)
    return owner.__module__.partition(".")[0] in OUR_PACKAGES


@functools.cache
def _is_installed_file(file: Path) -> bool:
    """In one of Python's own folders, or listed by a package that was installed elsewhere, as `.pth` files allow."""
    own_folders = sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()
    return any(map(file.is_relative_to, own_folders)) or any(
        f"\n{file.relative_to(folder).as_posix()}," in "\n" + record.read_text(encoding="utf-8", errors="replace")
        for folder in map(Path, sys.path)
        if file.is_relative_to(folder)
        for record in folder.glob("*.dist-info/RECORD")
    )


def is_installed(module_name: str | None) -> bool:
    """Whether a module is Python's, ours or an installed package's, and so no part of the user's project."""
    package = (module_name or "").partition(".")[0]
    if package in OUR_PACKAGES or package in sys.stdlib_module_names:
        return True
    file = getattr(sys.modules.get(module_name or ""), "__file__", None)
    return package != "__main__" and bool(file) and _is_installed_file(Path(str(file)))


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


class Fingerprint:
    """Walks a value, and the user's code that it reaches: functions, their closures and the globals they name.

    Installed code counts by its name and its package's version. Text that names a file counts by the file's contents.
    """

    def __init__(self, value: object) -> None:
        self._digest = hashlib.sha256()
        self._seen: dict[int, tuple[int, object]] = {}  # by id: its place, and itself so that no id is used twice
        self.modules: set[str] = set()  # the user's, in which the code was found
        self._add(value)

    def __str__(self) -> str:
        return self._digest.hexdigest()[:16]

    def _write(self, *words: object) -> None:
        self._digest.update(repr(words).encode())

    def _add(self, value: object) -> None:
        if isinstance(value, _PLAIN):
            self._write(value)
        elif isinstance(value, str | os.PathLike):
            self._write(os.fspath(value))
            if os.path.isfile(value):  # noqa: PTH113  (unlike Path.is_file, it takes any text)
                with Path(value).open("rb") as file:
                    self._write(hashlib.file_digest(file, "sha256").digest())
        elif isinstance(value, np.ndarray) and value.dtype.names:  # the bytes between its fields may be anything
            self._add({name: value[name] for name in value.dtype.names})
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            self._write(value.dtype.str, value.shape)
            self._digest.update(value.tobytes())
        elif isinstance(value, tuple | list):
            self._write(len(value))
            for item in value:
                self._add(item)
        elif isinstance(value, set | frozenset):
            self._write(sorted(str(Fingerprint(item)) for item in value))
        elif isinstance(value, Mapping):
            self._add(sorted(value.items(), key=lambda item: repr(item[0])))
        elif id(value) in self._seen:
            self._write("again", self._seen[id(value)][0])
        else:
            self._seen[id(value)] = len(self._seen), value
            self._add_object(getattr(value, "py_func", value))  # a function under numba's @njit

    def _follows(self, module_name: str) -> bool:
        """Whether what a function takes from this module counts by its contents."""
        return not is_installed(module_name)

    def _add_object(self, value: object) -> None:
        if isinstance(value, types.ModuleType):
            self._write(value.__name__)
        elif isinstance(value, type | types.FunctionType) and is_installed(value.__module__):
            package = sys.modules.get(value.__module__.partition(".")[0])
            self._write(value.__module__, value.__qualname__, vars(package).get("__version__") if package else None)
        elif isinstance(value, type):
            self.modules.add(value.__module__)
            self._add([value.__bases__, {name: item for name, item in vars(value).items() if name not in _BOOKKEEPING}])
        elif isinstance(value, types.FunctionType):
            self._add_function(value)
        elif isinstance(value, types.CodeType):
            self._write(value.co_code, value.co_names)
            self._add([constant for constant in value.co_consts if not isinstance(constant, str)])
            self._write([constant for constant in value.co_consts if isinstance(constant, str)])
        elif isinstance(value, staticmethod | classmethod | _CACHED_FUNCTION):
            self._add(value.__wrapped__)  # type: ignore[attr-defined]
        elif isinstance(value, annotationlib.ForwardRef):  # it holds all the globals of its module
            self._write(value.__forward_arg__)
        elif isinstance(value, property):
            self._add(value.fget)
        elif hasattr(type(value), "fingerprint"):
            self._write(value.fingerprint)  # type: ignore[attr-defined]
        else:
            try:
                parts = value.__reduce_ex__(pickle.HIGHEST_PROTOCOL - 1)
            except TypeError:  # an open file or a lock has no contents to go by
                parts = ()
            self._add([type(value), *(list(part) if isinstance(part, Iterator) else part for part in parts)])

    def _add_function(self, function: types.FunctionType) -> None:
        self.modules.add(function.__module__)
        names = sorted(set(_names_in(function.__code__)))
        used = {name: function.__globals__[name] for name in names if name in function.__globals__}
        enclosed = inspect.getclosurevars(function).nonlocals
        self._add([function.__code__, function.__defaults__, function.__kwdefaults__, enclosed, used])
        for module in (*used.values(), *enclosed.values()):
            if isinstance(module, types.ModuleType) and self._follows(module.__name__):
                self.modules.add(module.__name__)
                self._add({name: vars(module)[name] for name in names if name in vars(module)})


def fingerprint(value: object) -> str:
    return str(Fingerprint(value))
