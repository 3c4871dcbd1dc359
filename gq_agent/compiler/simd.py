"""Short vectors for compiled code, on any processor that LLVM knows.

The compiler unrolls a short loop of known length before it thinks of vectorising it, so the few loops
where that matters say it themselves. Each lane rounds exactly as scalar code would.
"""

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from gq_agent.support.aliases import Native


class _Vector(types.Type):
    def __init__(self, element: Native, size: int) -> None:
        self.element, self.size = element, size
        super().__init__(f"Vector({element}, {size})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Native, kind: _Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.element).get_value_type(), kind.size))


def _address(
    context: Native, builder: Native, memory_type: Native, memory: Native, start: Native, vector: _Vector
) -> Native:
    """Of element `start` of scratch space, or of a C-ordered array taken as flat."""
    if isinstance(memory_type, types.Array):
        array = context.make_array(memory_type)(context, builder, memory)
        if context.enable_boundscheck:
            for index in (start, builder.add(start, start.type(vector.size - 1))):
                cgutils.do_boundscheck(context, builder, index, array.nitems)
        memory = array.data
    return builder.bitcast(builder.gep(memory, [start]), context.get_value_type(vector).as_pointer())


@intrinsic(prefer_literal=True)
def load(typing_context: Native, memory: Native, start: Native, size: Native) -> Native:
    """memory[start : start + size], for a constant size."""
    vector = _Vector(memory.dtype, size.literal_value)

    def generate(context: Native, builder: Native, signature: Native, arguments: Native) -> Native:
        return builder.load(_address(context, builder, memory, arguments[0], arguments[1], vector), align=1)

    return vector(memory, types.int64, size), generate


@intrinsic
def store(typing_context: Native, memory: Native, start: Native, vector: Native) -> Native:
    def generate(context: Native, builder: Native, signature: Native, arguments: Native) -> None:
        builder.store(arguments[2], _address(context, builder, memory, arguments[0], arguments[1], vector), align=1)

    return types.void(memory, types.int64, vector), generate


def _lanewise(operation: Native) -> Native:
    """An intrinsic of a vector and either another or a number, which stands for itself in every lane."""

    @intrinsic
    def combine(typing_context: Native, vector: Native, other: Native) -> Native:
        def generate(context: Native, builder: Native, signature: Native, arguments: Native) -> Native:
            left, right = arguments
            if other != vector:
                lane = ir.IntType(32)
                first = builder.insert_element(left, right, lane(0))
                right = builder.shuffle_vector(first, first, ir.VectorType(lane, vector.size)(None))
            return operation(builder, isinstance(vector.element, types.Float), left, right)

        return vector(vector, vector if other == vector else vector.element), generate

    return combine


plus = _lanewise(lambda builder, real, left, right: (builder.fadd if real else builder.add)(left, right))
times = _lanewise(lambda builder, real, left, right: (builder.fmul if real else builder.mul)(left, right))
# 1 or 0 in each lane, for unsigned integers.
at_most = _lanewise(lambda builder, _, left, right: builder.zext(builder.icmp_unsigned("<=", left, right), left.type))


def _positive_or_zero(builder: Native, _: bool, values: Native, gates: Native) -> Native:
    return builder.select(builder.fcmp_ordered(">", gates, gates.type(None)), values, values.type(None))


# The first vector's lanes where the second's are above 0, and 0 elsewhere.
where_positive = _lanewise(_positive_or_zero)


@intrinsic
def total(typing_context: Native, vector: Native) -> Native:
    """The sum of a float32 vector's lanes, in whatever order suits the processor."""

    def generate(context: Native, builder: Native, signature: Native, arguments: Native) -> Native:
        real = ir.FloatType()
        kind = ir.FunctionType(real, [real, arguments[0].type])
        add_up = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fadd.v{vector.size}f32")
        return builder.call(add_up, [real(-0.0), arguments[0]], fastmath=("reassoc",))

    return types.float32(vector), generate
