"""How code is compiled.

Compiled code is built by factories from constants (the number of actions, the kind of policy, ...),
so each run gets a loop with its sizes folded in.
A *piece* is a function that is pasted into its callers; a *kernel* is one that Python calls.
"""

import contextlib
import functools
import gc
from collections.abc import Callable, Hashable, Iterator
from types import FunctionType
from typing import Any, cast

import numba
import numpy as np

from gq_agent.compiler.cache import DiskCache, entry_name
from gq_agent.compiler.errors import in_brief
from gq_agent.compiler.pipeline import Pipeline, require
from gq_agent.support.aliases import Native
from gq_agent.support.annotations import with_readable_annotations
from gq_agent.support.fingerprint import fingerprint, is_ours

type Compiled = Callable[..., Any]  # a function that only compiled code may call
type Record = Any  # one element of a structured array, whose fields are attributes

# No reference counting: compiled code allocates nothing, and Python holds every array meanwhile.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True, "pipeline_class": Pipeline}


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """The compiler makes so many objects that Python's garbage collector would take a fifth of its time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def inline[Function: Compiled](function: Function) -> Function:
    """Compile a function for rules, policies or feature maps to call. It may not allocate; Python cannot call it."""
    return numba.njit(with_readable_annotations(function), forceinline=True, no_cpython_wrapper=True, **_OPTIONS)


def with_runtime(function: Native) -> Compiled:
    """A user's `@njit` function, free to allocate: called directly, it would inherit our options."""
    if function.targetoptions.get("_nrt") is False:
        return function
    function.targetctx.refresh()  # starts numba's runtime, which a cached kernel does not do
    return numba.njit(
        lambda *arguments: function(*arguments),
        _nrt=True,
        forceinline=True,
        no_cpython_wrapper=True,
        pipeline_class=Pipeline,
    )


def standalone[Function: Compiled](function: Function) -> Function:
    """A function that Python can call too, and so can a user's `@njit` function. It may call no piece."""
    return numba.njit(function, forceinline=True, error_model="numpy", _nrt=False)


def _users_code(constant: object) -> Iterator[object]:
    """The parts of a factory's constants that are, or may be, a user's."""
    if isinstance(constant, tuple):
        for part in constant:
            yield from _users_code(part)
    elif hasattr(constant, "cache_key") or not (is_ours(constant) or _is_builtin(constant)):
        yield constant
    elif hasattr(constant, "inner"):
        yield from _users_code(constant.inner)


def _is_builtin(constant: object) -> bool:
    kind = constant if isinstance(constant, type) else type(constant)
    return kind.__module__ == "builtins" or issubclass(kind, np.dtype)


def _versions(constants: tuple[Hashable, ...]) -> tuple[str, ...]:
    """What tells one version of a user's class from the next. Compiled code freezes the globals that it reads."""
    classes = (code if isinstance(code, type) else type(code) for code in _users_code(constants))
    return tuple(fingerprint(kind) for kind in classes if not is_ours(kind))


def once[Function: Compiled](factory: Function) -> Function:
    """Build a piece once for each set of constants, so that the kernels that use it share its compilation."""

    @functools.cache
    def build(versions: tuple[str, ...], *constants: Hashable) -> object:
        return factory(*constants)

    @functools.wraps(factory)
    def find(*constants: Hashable) -> object:
        return build(_versions(constants), *constants)

    return cast(Function, find)


def check_compiler() -> None:
    if numba.config.DISABLE_JIT:
        raise ValueError("gq-agent runs only as compiled code: unset NUMBA_DISABLE_JIT")


class Kernel:
    """A compiled function that Python calls."""

    def __init__(self, function: FunctionType, constants: tuple[Hashable, ...]) -> None:
        check_compiler()
        keys = [getattr(code, "cache_key", None) for code in _users_code(constants)]
        function.__qualname__ = entry_name(function, (constants, keys))
        self._dispatcher = numba.njit(function, **_OPTIONS)
        self._entry: Compiled | None = None
        self._has_users_code = bool(keys)
        if None not in keys:
            require(self._dispatcher, "_cache")
            with contextlib.suppress(RuntimeError):  # numba found no folder that it can write
                self._dispatcher._cache = DiskCache(function.__qualname__)

    def entry(self, *example: object) -> Compiled:
        """The machine code itself. Every call must pass arguments of the types in `example`."""
        if self._entry is None:
            try:
                with _collector_paused():
                    self._entry = self._dispatcher.compile(tuple(map(numba.typeof, example)))
            except numba.TypingError as error:
                raise (in_brief(error) if self._has_users_code else error) from None
        return self._entry

    def __call__(self, *arguments: object) -> Native:
        return self.entry(*arguments)(*arguments)


def kernel(factory: Callable[..., Compiled]) -> Callable[..., Kernel]:
    """Decorate a factory that takes hashable constants and returns the function to compile.

    A kernel is compiled once, for the types of its first arguments, and checks none after that:
    the constants must determine the types, and arrays must be C-ordered.
    """
    return once(lambda *constants: Kernel(cast(FunctionType, factory(*constants)), constants))
