"""A named tuple of arrays as one pointer, which reads like the tuple. A named tuple inside it is another pointer.

Passing its many arrays from piece to piece compiles slowly, and handing them over from Python takes a microsecond.
"""

from collections.abc import Iterator

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    intrinsic,
    lower_getattr_generic,
    models,
    register_model,
    typeof_impl,
    unbox,
)

from gq_agent.support.aliases import Native


class _Reference(types.Type):
    def __init__(self, target: Native) -> None:
        self.target = target
        super().__init__(f"Reference({target.instance_class.__name__})")

    @property
    def key(self) -> Native:
        return self.target


@register_model(_Reference)
class _ReferenceModel(models.PrimitiveModel):
    def __init__(self, manager: Native, kind: _Reference) -> None:
        super().__init__(manager, kind, manager.lookup(kind.target).get_value_type().as_pointer())


@infer_getattr
class _ReferenceFields(AttributeTemplate):
    key = _Reference

    def generic_resolve(self, reference: _Reference, field: str) -> Native:
        target = reference.target
        if field not in target.fields:
            return None
        kind = target[target.fields.index(field)]
        return _Reference(kind) if isinstance(kind, types.BaseNamedTuple) else kind


@lower_getattr_generic(_Reference)
def _load_field(context: Native, builder: Native, reference: _Reference, address: Native, field: str) -> Native:
    number = reference.target.fields.index(field)
    place = cgutils.gep_inbounds(builder, address, 0, number)
    return place if isinstance(reference.target[number], types.BaseNamedTuple) else builder.load(place)


@intrinsic
def by_reference(typing_context: Native, named_tuple: Native) -> Native:
    """A reference to a copy of a named tuple, or of a `Packed` one. The compiler sees that the copy never changes."""
    packed = isinstance(named_tuple, _Reference)

    def generate(context: Native, builder: Native, signature: Native, arguments: Native) -> Native:
        return cgutils.alloca_once_value(builder, builder.load(arguments[0]) if packed else arguments[0])

    return (named_tuple if packed else _Reference(named_tuple))(named_tuple), generate


def _words(value: tuple | np.ndarray | np.void) -> Iterator[int]:
    """As numba lays it out. An array's first two words would name its owner, which code that counts nothing ignores."""
    if isinstance(value, tuple):
        for part in value:
            yield from _words(part)
    elif isinstance(value, np.void):
        yield np.asarray(value).ctypes.data
    else:
        yield from (0, 0, value.size, value.itemsize, value.ctypes.data, *value.shape, *value.strides)


class Packed(int):
    """The address of a named tuple of arrays, laid out once for any number of calls. It keeps them alive."""

    value: tuple
    words: np.ndarray

    def __new__(cls, value: tuple) -> Packed:
        words = np.array(list(_words(value)), np.intp)
        address = super().__new__(cls, words.ctypes.data)
        address.value, address.words = value, words
        return address

    def __reduce__(self) -> tuple[type, tuple[tuple]]:
        return Packed, (self.value,)  # a copy has arrays of its own


@typeof_impl.register(Packed)
def _type_of_packed(packed: Packed, context: Native) -> _Reference:
    return _Reference(numba.typeof(packed.value))


@unbox(_Reference)
def _unbox_packed(reference: _Reference, packed: Native, unboxing: Native) -> Native:
    address = unboxing.pyapi.long_as_voidptr(packed)
    return NativeValue(unboxing.builder.bitcast(address, unboxing.context.get_value_type(reference)))
