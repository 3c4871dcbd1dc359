"""A user's annotations may name what only a type checker imports. numba, cloudpickle and `inspect` evaluate them."""

import annotationlib
from collections.abc import Callable


def with_readable_annotations[Function: Callable[..., object]](function: Function) -> Function:
    """The same function. If its annotations cannot be evaluated, they become text."""
    try:
        annotationlib.get_annotations(function)
    except NameError:
        function.__annotations__ = annotationlib.get_annotations(function, format=annotationlib.Format.STRING)
    return function
