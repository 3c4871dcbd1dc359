"""Named tuples with methods that compiled code can call."""

import functools
from collections.abc import Callable
from types import FunctionType

import numba
from numba.core.typing import templates
from numba.extending import infer_getattr, lower_builtin

from gq_agent.compiler.intrinsics import stack_floats
from gq_agent.compiler.jit import Compiled, inline
from gq_agent.support.aliases import Native


def with_room[Function: Compiled](count: int) -> Callable[[Function], Function]:
    """Gives a method, as its last argument, room for `count` floats that lasts as long as its caller does."""

    def mark(method: Function) -> Function:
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


def with_methods[Class: type](named_tuple: Class) -> Class:
    """Let compiled code call the methods of a `NamedTuple`. Each is a piece."""
    methods = {
        name: each for name, each in vars(named_tuple).items() if isinstance(each, FunctionType) and name[0] != "_"
    }
    named_tuple.compiled_methods = {name: inline(method) for name, method in methods.items()}  # type: ignore[attr-defined]
    for name in methods:
        _method_template(name)
    return named_tuple
