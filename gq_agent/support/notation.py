"""The text form of a setting: `name:argument:argument`, as in `softmax:2` or `linear:0.5:0`.

The command line, saved models and sweep results all use it.
"""

import dataclasses
from typing import ClassVar, Self, cast

import numpy as np

from gq_agent.support import checks


@dataclasses.dataclass(frozen=True)
class Named:
    """A setting whose fields are its arguments. A family lists its members in `kinds`."""

    name: ClassVar[str]
    family: ClassVar[str]
    kinds: ClassVar[dict[str, type]]

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            cls.kinds[cls.name] = cls

    def __str__(self) -> str:
        arguments = [to_text(getattr(self, field.name)) for field in dataclasses.fields(self)]
        return ":".join([getattr(self, "name", type(self).__name__), *arguments]).rstrip(":")

    @classmethod
    def parse(cls, text: str) -> Self:
        name, _, rest = text.strip().partition(":")
        kind = cls.kinds.get(name.lower().replace("_", "-"))
        if kind is None:
            raise ValueError(f"Unknown {cls.family} {text!r}. {checks.suggestion(name, cls.kinds)}")
        fields = [field.name for field in dataclasses.fields(kind)]
        # The last argument takes the remainder, which may be a setting of its own.
        pairs = zip(fields, rest.split(":", len(fields) - 1), strict=False)
        arguments = {field: from_text(word) for field, word in pairs if word}
        required = [f.name for f in dataclasses.fields(kind) if f.default is dataclasses.MISSING]
        if (rest and not fields) or not set(required) <= set(arguments):
            form = ":".join([name, *(field.upper() for field in fields)])
            raise ValueError(f"Write the {cls.family} {text!r} as {form}")
        return cast(Self, kind(**arguments))

    def _store(self, **fields: object) -> None:
        """Replace fields of the frozen instance by their validated form."""
        vars(self).update(fields)


def to_text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, tuple | list | np.ndarray):
        return ",".join(map(to_text, value))
    return str(value).removesuffix(".0")


def from_text(text: str) -> float | tuple[float, ...] | str:
    """A number, a tuple of numbers, or the text itself."""
    try:
        values = tuple(map(float, text.split(",")))
    except ValueError:
        return text
    return values if len(values) > 1 else values[0]
