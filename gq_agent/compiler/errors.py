"""numba's report of a mistake in a user's function, which runs to a hundred lines, in one."""

import linecache
import re
from pathlib import Path

import numba

_LIBRARIES = tuple(str(folder) for folder in (Path(__file__).parents[1], Path(numba.__file__).parent))
_ADVICE = (
    "Compiled code works on plain numbers, with `math`, min and max. A rule's update changes a vector as in "
    "theta.add(amount, step.phi), and must return the TD error."
)


def in_brief(error: Exception) -> TypeError:
    lines = [line.strip() for line in re.sub(r"\x1b\[\d+m", "", str(error)).splitlines()]
    lines = [line for line in lines if line and not line.startswith("Failed in")]
    reason = f"there is no {lines[1].lstrip('> ')}" if lines[0].startswith("No implementation") else lines[0]
    places = re.findall(r" at (.+) \((\d+)\)$", "\n".join(lines), re.MULTILINE)
    where = next(
        (
            f", at `{linecache.getline(file, int(number)).strip()}` ({file}, line {number})"
            for file, number in places
            if not file.startswith(_LIBRARIES)
        ),
        "",
    )
    return TypeError(f"Your code does not compile{where}: {reason[:120]}. {_ADVICE}")
