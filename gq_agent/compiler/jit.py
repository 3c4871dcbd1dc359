"""How code is compiled and cached. Every use of numba's private API is in this folder.

Compiled code is built by factories from constants (the number of actions, the kind of policy, ...),
so each run gets a loop with its sizes folded in and the branches that it never takes removed.
A *piece* is a function that is pasted into its callers; a *kernel* is one that Python calls.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import hashlib
import logging
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from types import FunctionType, SimpleNamespace
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import caching, cgutils, codegen, compiler, itanium_mangler
from numba.core.typing import templates
from numba.extending import infer_getattr, lower_builtin

from gq_agent.compiler.errors import in_brief
from gq_agent.support.fingerprint import LIBRARY, fingerprint, is_ours

Compiled: TypeAlias = Callable[..., Any]  # a function that only compiled code may call
Record: TypeAlias = Any  # one element of a structured array, whose fields are attributes
Native: TypeAlias = Any  # a value of numba's or LLVM's own, or one that exists only in compiled code
IS_CONSTANT = "llvm.is.constant.i1"
_Function = TypeVar("_Function", bound=Compiled)
_Class = TypeVar("_Class", bound=type)


class _PieceLibrary(codegen.JITCodeLibrary):
    """A piece never runs alone, so it is not linked, optimised or turned into machine code until its kernel is."""

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_functions(self, module: Native) -> None:
        pass

    def finalize(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    def _used(self, found: dict[Native, None]) -> dict[Native, None]:
        for library in self._linking_libraries:
            if library not in found:
                found[library] = None
                if isinstance(library, _PieceLibrary):
                    library._used(found)
        return found

    def _get_module_for_linking(self) -> Native:
        alone = codegen.JITCodeLibrary._get_module_for_linking
        whole = self._final_module.clone()
        for library in self._used({}):
            whole.link_in(alone(library), preserve=True)
        for function in whole.functions:
            if not function.is_declaration:
                function.linkage = "linkonce_odr"
        return whole


class _KernelLibrary(codegen.JITCodeLibrary):
    def _optimize_functions(self, module: Native) -> None:
        pass  # it is optimised with its pieces

    def _optimize_final_module(self) -> None:
        module = self._final_module
        if any(function.name == IS_CONSTANT for function in module.functions):
            # This question is settled once and for all, so the code gets an extra round of simplifying before it.
            inlining, builder = self._codegen._module_pass_manager(opt=0)
            inlining.run(module, builder)
            super()._optimize_functions(module)
        super()._optimize_final_module()


def _symbol(name: str, argument_types: Native, abi_tags: Native = (), uid: int | None = None) -> str:
    """numba's own spells out every type, which for our records runs to kilobytes at each call."""
    digest = hashlib.sha256(repr((argument_types, abi_tags)).encode()).hexdigest()[:12]
    return itanium_mangler.mangle(f"{name}_{digest}", (), uid=uid)


class _Compiler(compiler.Compiler):
    # These serve parts of Python that our compiled code has no use for.
    _NEEDLESS = frozenset(
        {"with_lifting", "nopython_rewrites", "find_literally", "literal_unroll", "LiteralPropagation"}
    )

    def define_pipelines(self) -> Native:
        kind = _PieceLibrary if self.state.flags.no_cpython_wrapper else _KernelLibrary
        self.state.library = kind(self.state.targetctx.codegen(), "gq_agent")
        self.state.library.enable_object_caching()
        self.state.targetctx = self.state.targetctx.subtarget(mangler=_symbol)
        (pipeline,) = super().define_pipelines()
        # The last of these frees variables, which only code that counts references has to do.
        needless = self._NEEDLESS if self.state.flags.nrt else {*self._NEEDLESS, "ir_legalization"}
        pipeline.passes = [each for each in pipeline.passes if each[0].name() not in needless]
        pipeline._finalized = True
        return [pipeline]


# No reference counting: compiled code allocates nothing, and Python holds every array meanwhile.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True, "pipeline_class": _Compiler}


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


def inline(function: _Function) -> _Function:
    """Compile a function for rules, policies or feature maps to call. It may not allocate; Python cannot call it."""
    return numba.njit(function, forceinline=True, no_cpython_wrapper=True, **_OPTIONS)


def stack_floats(builder: Native, count: int) -> Native:
    """The address of room for `count` floats in the frame of the function being built."""
    room = cgutils.alloca_once(builder, ir.ArrayType(ir.DoubleType(), count))
    if count >= 64:  # so that no vector straddles two cache lines
        room.align = 64
    return cgutils.gep_inbounds(builder, room, 0, 0)


def with_room(count: int) -> Callable[[_Function], _Function]:
    """Gives a method, as its last argument, room for `count` floats that lasts as long as its caller does."""

    def mark(method: _Function) -> _Function:
        method.room = count  # type: ignore[attr-defined]
        return method

    return mark


def _method_call(context: Native, name: str, arguments: tuple[Native, ...]) -> tuple[Native, Native, int]:
    """The compiled method of the named tuple that `arguments` start with, its signature, and the room that it needs."""
    method = arguments[0].instance_class.compiled_methods[name]
    room = getattr(method.py_func, "room", 0)
    extra = (numba.types.CPointer(numba.float64),) if room else ()
    function = numba.types.Dispatcher(method)
    return function, context.resolve_function_type(function, (*arguments, *extra), {}), room


@functools.cache
def _method_template(name: str) -> type:
    class Template(templates.AbstractTemplate):
        key = f"gq_method.{name}"

        def generic(self, arguments: tuple[Native, ...], keywords: dict[str, Native]) -> Native:
            _, call, _ = _method_call(self.context, name, (self.this, *arguments))
            return templates.signature(call.return_type, *call.args[1 : len(arguments) + 1], recvr=self.this)

    @lower_builtin(Template.key, numba.types.VarArg(numba.types.Any))
    def generate(context: Native, builder: Native, signature: Native, values: Native) -> Native:
        function, call, room = _method_call(context.typing_context, name, signature.args)
        compiled = context.get_function(function, call)
        return compiled(builder, [*values, stack_floats(builder, room)] if room else values)

    return Template


@infer_getattr
class _Methods(templates.AttributeTemplate):
    key = numba.types.BaseNamedTuple

    def generic_resolve(self, owner: Native, name: str) -> Native:
        known = name in getattr(owner.instance_class, "compiled_methods", ())
        return numba.types.BoundFunction(_method_template(name), owner) if known else None


def with_methods(named_tuple: _Class) -> _Class:
    """Let compiled code call the methods of a `NamedTuple`. Each is a piece."""
    methods = {
        name: each for name, each in vars(named_tuple).items() if isinstance(each, FunctionType) and name[0] != "_"
    }
    named_tuple.compiled_methods = {name: inline(method) for name, method in methods.items()}  # type: ignore[attr-defined]
    for name in methods:
        _method_template(name)
    return named_tuple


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
        pipeline_class=_Compiler,
    )


def standalone(function: _Function) -> _Function:
    """A function that Python can call too, and so can a user's `@njit` function. It may call no piece."""
    return numba.njit(function, forceinline=True, error_model="numpy", _nrt=False)


def _users_code(constant: object) -> Iterator[object]:
    """The parts of a factory's constants whose code this package's own fingerprint does not cover."""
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


def once(factory: _Function) -> _Function:
    """Build a piece once for each set of constants, so that the kernels that use it share its compilation."""

    @functools.cache
    def build(versions: tuple[str, ...], *constants: Hashable) -> object:
        return factory(*constants)

    @functools.wraps(factory)
    def find(*constants: Hashable) -> object:
        return build(_versions(constants), *constants)

    return cast(_Function, find)


class _Cache(caching.FunctionCache):
    """numba's disk cache, for functions whose name already says all that they depend on."""

    def _index_key(self, signature: Native, generator: Native) -> Native:
        return signature, generator.magic_tuple()

    def load_overload(self, signature: Native, context: Native) -> Native:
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

    def save_overload(self, signature: Native, data: Native) -> None:
        with contextlib.suppress(OSError):  # a full disk costs the next run some seconds, no more
            for path in Path(self.cache_path).glob("*.gq_*.nb[ic]"):
                if LIBRARY not in path.name:
                    path.unlink()
            super().save_overload(signature, data)


def check_compiler() -> None:
    if numba.config.DISABLE_JIT:
        raise ValueError("gq-agent runs only as compiled code: unset NUMBA_DISABLE_JIT")


class Kernel:
    """A compiled function that Python calls."""

    def __init__(self, function: Compiled, constants: tuple[Hashable, ...]) -> None:
        check_compiler()
        # numba watches only a function's own file, so the name holds the fingerprint of all that it is made from.
        # One file for each name also means that processes compiling at once share no index.
        keys = [getattr(code, "cache_key", None) for code in _users_code(constants)]
        identity = repr((function.__qualname__, constants, keys, _versions(constants), numba.config.BOUNDSCHECK))
        function.__qualname__ = f"gq_{LIBRARY}_{hashlib.sha256(identity.encode()).hexdigest()[:16]}"
        self._dispatcher = numba.njit(function, **_OPTIONS)
        self._entry: Compiled | None = None
        self._has_users_code = bool(keys)
        if None not in keys:
            with contextlib.suppress(RuntimeError):  # numba found no folder that it can write
                self._dispatcher._cache = _Cache(function)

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
    return once(lambda *constants: Kernel(factory(*constants), constants))
