"""Running scalar code on many records at once, one in each of the processor's vector lanes.

Records are first spread out in scratch space, so that the same word of neighbouring records lies side by side. A
loop over the records then takes one, works on it as ordinary code would, and puts it back. LLVM keeps the taken
record in registers and vectorises that loop, turning each `if` into a choice between two results. Where it cannot,
as with a loop of unknown length inside, the loop stays scalar and gives the same numbers.
"""

import functools

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic

from gq_agent.compiler.pipeline import IS_CONSTANT
from gq_agent.support.aliases import Native

LANES = 8  # float64 lanes in the widest vectors. A loop should cover a multiple of this.
ABREAST = 32  # the records that one scratch space holds: several vectors, so that one need not wait for the last
_WORD = ir.IntType(64)


@functools.cache
def has_wide_vectors() -> bool:
    """Whether a vector holds four floats or more. With two, lanes were measured to gain nothing."""
    return "+avx2" in (config.CPU_FEATURES or codegen.get_host_cpu_features())


def room_for(record_type: np.dtype) -> int:
    """The floats of scratch space that `ABREAST` records take."""
    return record_type.itemsize // 8 * ABREAST


def _word(builder: Native, memory: Native, index: Native) -> Native:
    return builder.gep(builder.bitcast(memory, _WORD.as_pointer()), [index], inbounds=True)


def _copier(spreading: bool) -> Native:
    @intrinsic
    def copy(typing_context: Native, room: Native, lane: Native, record: Native) -> Native:
        def generate(context: Native, builder: Native, signature: Native, arguments: Native) -> None:
            column = _word(builder, *arguments[:2])
            with cgutils.for_range(builder, _WORD(record.size // 8)) as loop:
                own = _word(builder, arguments[2], loop.index)
                spread_out = _word(builder, column, builder.mul(loop.index, _WORD(ABREAST)))
                source, target = (own, spread_out) if spreading else (spread_out, own)
                builder.store_atomic(builder.load(source), target, "unordered", 8)  # else a slow vector scatter

        return types.void(room, types.int64, record), generate

    return copy


spread = _copier(True)  # (room, lane, record): copies the record into a lane of the scratch space
collect = _copier(False)  # and back


def _store_changes(builder: Native, record: Native, places: list[Native], before: list[Native], keep: Native) -> None:
    """Most words are never written. The compiler can prove that, and then neither stores nor loads them.

    Without `keep`, the old words are stored again: a branch would become a masked store, which AVX2 makes slowly.
    """
    flag = ir.IntType(1)
    is_known = cgutils.get_or_insert_function(builder.module, ir.FunctionType(flag, [flag]), IS_CONSTANT)
    for number, place in enumerate(places):
        word = builder.load(_word(builder, record, _WORD(number)))
        same = builder.icmp_unsigned("==", word, before[number])
        with builder.if_then(builder.not_(builder.and_(builder.call(is_known, [same]), same))):
            builder.store(builder.select(keep, word, before[number]), place)


def _caller(over_vectors: bool) -> Native:
    @intrinsic
    def call_on(
        typing_context: Native, function: Native, records: Native, room: Native, number: Native, others: Native
    ) -> Native:
        call = typing_context.resolve_function_type(function, (records.dtype, types.int64, *others), {})
        n_words = records.dtype.size // 8

        def generate(context: Native, builder: Native, signature: Native, arguments: Native) -> None:
            apply = context.get_function(function, call)
            context.add_linking_libs(getattr(apply, "libs", ()))
            record = cgutils.alloca_once(builder, ir.ArrayType(_WORD, n_words))
            typed = builder.bitcast(record, context.get_value_type(records.dtype))

            def on_lane(lane: Native) -> None:
                column = _word(builder, arguments[2], lane)
                places = [_word(builder, column, _WORD(word * ABREAST)) for word in range(n_words)]
                before = [builder.load(place) for place in places]
                for word, value in enumerate(before):
                    builder.store(value, _word(builder, record, _WORD(word)))
                keep = apply(builder, [typed, lane, *cgutils.unpack_tuple(builder, arguments[4])])
                _store_changes(builder, record, places, before, keep)

            if over_vectors:
                with cgutils.for_range(builder, builder.mul(arguments[3], _WORD(LANES), flags=["nsw"])) as loop:
                    on_lane(loop.index)
            else:
                on_lane(arguments[3])

        return types.void(function, records, room, types.int64, others), generate

    return call_on


# (function, records, room, lane, others): calls function(record, lane, *others) on one lane, and keeps what that
# changed if it returns True. The array `records` only gives the type.
one_lane = _caller(False)
each_lane = _caller(True)  # the same, with a number of whole vectors in place of the lane
