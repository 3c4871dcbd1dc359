"""The few things that compiled code needs and numba's Python does not have, by numba's extension API."""

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gq_agent.support.aliases import Native

type Scratch = Native  # what `scratch` returns: indexed like an array, with no length


def stack_floats(builder: Native, count: int) -> Native:
    """The address of room for `count` floats in the frame of the function being built."""
    room = cgutils.alloca_once(builder, ir.ArrayType(ir.DoubleType(), count))
    if count >= 64:  # so that no vector straddles two cache lines
        room.align = 64
    return cgutils.gep_inbounds(builder, room, 0, 0)


@intrinsic(prefer_literal=True)
def scratch(typing_context: Native, size: Native) -> Native:
    """Room for a constant number of floats on the stack, which the compiler keeps in registers."""

    def generate(context: Native, builder: Native, signature: Native, arguments: Native) -> Native:
        return stack_floats(builder, size.literal_value)

    return types.CPointer(types.float64)(size), generate


@intrinsic
def after_first(typing_context: Native, room: Native, count: Native) -> Native:
    """The part of scratch space that follows its first `count` floats."""

    def generate(context: Native, builder: Native, signature: Native, arguments: Native) -> Native:
        return builder.gep(arguments[0], [arguments[1]])

    return room(room, types.int64), generate


@intrinsic
def rarely(typing_context: Native, condition: Native) -> Native:
    """`condition`, with a hint that it is false, so that the compiler keeps its branch out of the way."""

    def generate(context: Native, builder: Native, signature: Native, arguments: Native) -> Native:
        flag = ir.IntType(1)
        expect = cgutils.get_or_insert_function(builder.module, ir.FunctionType(flag, [flag, flag]), "llvm.expect.i1")
        return builder.call(expect, [arguments[0], flag(0)])

    return types.boolean(types.boolean), generate


@intrinsic(prefer_literal=True)
def numbered(typing_context: Native, function: Native, argument: Native, count: Native) -> Native:
    """The tuple (function(argument, 0), function(argument, 1), ...), of a constant length."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    call = typing_context.resolve_function_type(function, (argument, types.int64), {})
    result = types.UniTuple(call.return_type, count.literal_value)

    def generate(context: Native, builder: Native, signature: Native, arguments: Native) -> Native:
        make = context.get_function(function, call)
        context.add_linking_libs(getattr(make, "libs", ()))
        items = [make(builder, [arguments[1], ir.IntType(64)(number)]) for number in range(result.count)]
        return context.make_tuple(builder, result, items)

    return result(function, argument, count), generate


@intrinsic
def prefetch(typing_context: Native, array: Native, index: Native) -> Native:
    """A hint that `array[index]` will soon be written, so that the processor fetches it while it does other work."""

    def generate(context: Native, builder: Native, signature: Native, arguments: Native) -> None:
        data, word = context.make_array(array)(context, builder, arguments[0]).data, ir.IntType(32)
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        for_writing, to_all_caches, is_data = word(1), word(3), word(1)
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [address, for_writing, to_all_caches, is_data])

    return types.void(array, types.int64), generate
