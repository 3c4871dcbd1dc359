"""Products of float32 matrices for compiled code, by the BLAS that SciPy brings."""

import contextlib
import functools

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

from gq_agent.compiler.jit import inline
from gq_agent.support.aliases import Native

_SYMBOL = "gq_agent_sgemm"


@functools.cache
def _threads() -> Native:
    """Also links the BLAS, which takes long enough to load that only a network should wait for it."""
    from threadpoolctl import ThreadpoolController

    binding.add_symbol(_SYMBOL, get_cython_function_address("scipy.linalg.cython_blas", "sgemm"))
    return ThreadpoolController().select(user_api="blas")


def on_one_thread() -> contextlib.AbstractContextManager:
    """Compile and call kernels that multiply inside this. For such small matrices, more threads only wait."""
    return _threads().limit(limits=1)


@intrinsic
def _sgemm(
    typing_context: Native, transposed: Native, sizes: Native, kept: Native, a: Native, b: Native, out: Native
) -> Native:
    """out = a · b + kept · out, in Fortran's order. `sizes` has m, n and k, then the three leading dimensions."""

    def generate(context: Native, builder: Native, signature: Native, arguments: Native) -> None:
        byte, word, real = ir.IntType(8), ir.IntType(32), ir.FloatType()
        flags = cgutils.unpack_tuple(builder, arguments[0])
        forms = [builder.select(flag, byte(ord("T")), byte(ord("N"))) for flag in flags]
        m, n, k, *strides = (builder.trunc(size, word) for size in cgutils.unpack_tuple(builder, arguments[1]))
        first, second, result = (
            context.make_array(kind)(context, builder, array).data
            for kind, array in zip(signature.args[3:], arguments[3:], strict=True)
        )
        values = *forms, m, n, k, real(1), first, strides[0], second, strides[1], arguments[2], result, strides[2]
        pointers = [each if each.type.is_pointer else cgutils.alloca_once_value(builder, each) for each in values]
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(pointers))
        sgemm = cgutils.get_or_insert_function(builder.module, kind, _SYMBOL)
        builder.call(sgemm, [builder.bitcast(each, cgutils.voidptr_t) for each in pointers])

    return types.void(
        types.UniTuple(types.boolean, 2), types.UniTuple(types.int64, 6), types.float32, a, b, out
    ), generate


@inline
def _product(a: np.ndarray, transpose_a: bool, b: np.ndarray, transpose_b: bool, out: np.ndarray, kept: float) -> None:
    inner = a.shape[0] if transpose_a else a.shape[1]
    sizes = out.shape[1], out.shape[0], inner, b.shape[1], a.shape[1], out.shape[1]
    _sgemm((transpose_b, transpose_a), sizes, kept, b, a, out)  # to Fortran, each of them is its own transpose


@inline
def multiply(a: np.ndarray, transpose_a: bool, b: np.ndarray, transpose_b: bool, out: np.ndarray) -> None:
    """out = a · b, or as much of its top left as `out` holds. All three are C-ordered."""
    _product(a, transpose_a, b, transpose_b, out, 0.0)


@inline
def add_product(a: np.ndarray, transpose_a: bool, b: np.ndarray, transpose_b: bool, out: np.ndarray) -> None:
    """Likewise, out += a · b."""
    _product(a, transpose_a, b, transpose_b, out, 1.0)
