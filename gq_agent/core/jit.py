"""How code is compiled and cached.

Compiled code is built by factories from constants (the number of actions, the kind of policy, ...),
so each run gets a loop with its sizes folded in and the branches that it never takes removed.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import caching, cgutils, types
from numba.extending import intrinsic

# No reference counting: compiled code allocates nothing, and Python holds every array meanwhile.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

Compiled = Any  # a function that only compiled code may call
Record = Any  # one element of a structured array
Scratch = Any  # what `scratch` returns
_Factory = TypeVar("_Factory", bound=Callable[..., Any])


def once(factory: _Factory) -> _Factory:
    """Build a piece once for each set of constants, so that the kernels that use it share its compilation."""
    return cast(_Factory, functools.cache(factory))


def inline(function: Callable[..., Any]) -> Compiled:
    """Compile a piece that is pasted into its callers. Python cannot call the result."""
    return numba.njit(function, forceinline=True, no_cpython_wrapper=True, **_OPTIONS)


def with_runtime(function: Any) -> Compiled:
    """A user's `@njit` function, free to allocate: called directly, it would inherit our options."""
    if function.targetoptions.get("_nrt") is False:
        return function
    function.targetctx.refresh()  # starts numba's runtime, which a cached kernel does not do
    return numba.njit(lambda *arguments: function(*arguments), _nrt=True, forceinline=True)


@intrinsic(prefer_literal=True)
def scratch(typing_context: Any, size: Any) -> Any:
    """Room for a constant number of floats on the stack, which the compiler keeps in registers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        block = cgutils.alloca_once(builder, ir.ArrayType(ir.DoubleType(), size.literal_value))
        return cgutils.gep_inbounds(builder, block, 0, 0)

    return numba.types.CPointer(types.float64)(size), generate


@intrinsic
def rarely(typing_context: Any, condition: Any) -> Any:
    """`condition`, with a hint that it is false, so that the compiler keeps its branch out of the way."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        flag = ir.IntType(1)
        expect = cgutils.get_or_insert_function(builder.module, ir.FunctionType(flag, [flag, flag]), "llvm.expect.i1")
        return builder.call(expect, [arguments[0], flag(0)])

    return types.boolean(types.boolean), generate


def source_digest(folder: Path) -> str:
    """A fingerprint of all the Python source under `folder`."""
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


# numba watches only a function's own file. Watching the whole package makes stale code impossible.
_SOURCE = source_digest(Path(__file__).parents[1])


class _Cache(caching.FunctionCache):
    """numba's disk cache, for functions whose name already says all that they depend on."""

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return signature, codegen.magic_tuple()

    def load_overload(self, signature: Any, context: Any) -> Any:
        # The base class first loads the whole compiler, which finished machine code does not need.
        try:
            found = self._load_overload(signature, context)
        except Exception:  # a damaged entry is a miss
            found = None
            with contextlib.suppress(OSError):
                self.flush()
        if found is None:
            logging.getLogger("gq_agent.compile").info("Compiling for these settings. Later runs skip this.")
        return found

    def save_overload(self, signature: Any, data: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk costs the next run some seconds, no more
            for path in Path(self.cache_path).glob("*.gq_*.nb[ic]"):
                if _SOURCE not in path.name:
                    path.unlink()
            super().save_overload(signature, data)


def _watched(constant: Any) -> bool:
    """Whether a change to the code behind `constant` would change the name of the cache entry."""
    if hasattr(constant, "cache_key"):
        return constant.cache_key is not None
    if isinstance(constant, tuple):
        return all(map(_watched, constant))
    kind = constant if isinstance(constant, type) else type(constant)
    return kind.__module__.partition(".")[0] in ("builtins", "gq_agent")


class Kernel:
    """A compiled function that Python calls."""

    def __init__(self, function: Callable[..., Any], constants: tuple[Any, ...]) -> None:
        # One file for each set of constants, so that processes compiling at once share no index.
        identity = repr((function.__qualname__, constants, numba.config.BOUNDSCHECK)).encode()
        function.__qualname__ = f"gq_{_SOURCE}_{hashlib.sha256(identity).hexdigest()[:16]}"
        self._dispatcher = numba.njit(function, **_OPTIONS)
        self._entry: Callable[..., Any] | None = None
        if _watched(constants):
            with contextlib.suppress(RuntimeError):  # numba found no folder that it can write
                self._dispatcher._cache = _Cache(function)

    def entry(self, *example: Any) -> Callable[..., Any]:
        """The machine code itself. Every call must pass arguments of the types in `example`."""
        if self._entry is None:
            self._entry = self._dispatcher.compile(tuple(map(numba.typeof, example)))
        return self._entry

    def __call__(self, *arguments: Any) -> Any:
        return self.entry(*arguments)(*arguments)


def kernel(factory: Callable[..., Callable[..., Any]]) -> Callable[..., Kernel]:
    """Decorate a factory that takes hashable constants and returns the function to compile.

    A kernel is compiled once, for the types of its first arguments, and checks none after that:
    the constants must determine the types, and arrays must be C-ordered.
    """

    @functools.cache
    def build(*constants: Any) -> Kernel:
        return Kernel(factory(*constants), constants)

    return build
