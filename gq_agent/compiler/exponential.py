"""exp with no call and no branch, so that a loop around it can be vectorised."""

import math

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gq_agent.support.aliases import Native

_LOWEST = -708.0  # exp of less is no normal float, and counts as 0
_LOG_2_HEAD = math.floor(math.log(2) * 2**32) / 2**32  # whole multiples of this are exact
_LOG_2_TAIL = 1.9082149292705877e-10  # log 2, less the head
_ROUNDER = 1.5 * 2**52 + 1023  # adding this rounds to a whole k, and leaves the exponent bits of 2ᵏ lowest
_SERIES = [1 / math.factorial(power) for power in range(14)]


@intrinsic
def exp_of_negative(typing_context: Native, exponent: Native) -> Native:
    """exp(x) for x ≤ 0, to within 4e-16 of itself: x = k log 2 + r, and then 2ᵏ times the series of exp(r)."""

    def generate(context: Native, builder: Native, signature: Native, arguments: Native) -> Native:
        real, whole, x = ir.DoubleType(), ir.IntType(64), arguments[0]
        fused = cgutils.get_or_insert_function(builder.module, ir.FunctionType(real, [real] * 3), "llvm.fmuladd.f64")

        def times_plus(first: Native, second: Native, addend: Native) -> Native:
            return builder.call(fused, [first, second, addend])

        rounded = times_plus(x, real(1 / math.log(2)), real(_ROUNDER))
        k = builder.fsub(rounded, real(_ROUNDER))
        power = times_plus(k, real(-_LOG_2_TAIL), times_plus(k, real(-_LOG_2_HEAD), x))
        terms = [real(coefficient) for coefficient in _SERIES]
        while len(terms) > 1:  # Estrin's scheme: pairs of terms, then pairs of pairs, none waiting for its neighbour
            pairs = [times_plus(terms[at + 1], power, terms[at]) for at in range(0, len(terms) - 1, 2)]
            terms, power = pairs + terms[2 * len(pairs) :], builder.fmul(power, power)
        two_to_k = builder.bitcast(builder.shl(builder.bitcast(rounded, whole), whole(52)), real)
        return builder.select(builder.fcmp_ordered("<", x, real(_LOWEST)), real(0.0), builder.fmul(terms[0], two_to_k))

    return types.float64(types.float64), generate
