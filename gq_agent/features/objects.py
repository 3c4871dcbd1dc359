"""Features for a grid of objects, after Liang et al. (2016): where things are, and where they are from each other.

In a grid of flags, an *object* is a channel that is set in a cell, and its *kind* is the channel and its level. In a
grid of categories, it is a cell that is not all 0, and its kind is all that the cell holds. An *anchor* is an object
that is the only one of its kind, as a player, a ball or a key often is. The features are:

- each object, with its place;
- for each anchor: its 3×3 and its 5×5 surroundings; and each other object's offset from it, alone and with its place;
- all the anchors' places together; the whole observation; and a constant.

The observation's other values, such as a heading, count alone, and are joined to the surroundings and the whole.
Each feature is hashed to a slot, so unrelated ones may share weights.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gq_agent.compiler.jit import Compiled, Record, inline
from gq_agent.features.encoder import Encoder, EncoderCode, Layout, Tables
from gq_agent.spaces.observations import Grid
from gq_agent.support import checks, limits
from gq_agent.support.hashing import mix

SLOTS = 2**20
FRACTION_LEVELS = 8  # beside a grid or in it, a range of many different fractions is cut into this many categories
_MOST_ANCHORS, _MOST_OFFSETS, _SURROUNDINGS = 8, 512, 2
_CROWD = 8  # more objects of a kind of category than this are scenery, which has no offsets
_KINDS = 256  # kinds are counted by this many buckets
_CONSTANT = 0.1  # the value of the constant feature; the others share the rest of a norm of 1
_PLACE, _OTHER, _OFFSET, _PLACED_OFFSET, _NEAR, _AROUND, _ANCHORS, _WHOLE = range(1, 9)
_LARGEST_GAIN = 1e9

_mix = inline(mix)


@dataclass(frozen=True)
class _ObjectLayout(Layout):
    """A visit's `index` holds the active slots, their number, and then room to list the objects in."""

    grid: Grid
    flags: bool
    slots: int
    graded: bool

    @property
    def most_objects(self) -> int:
        return self.grid.size if self.flags else self.grid.height * self.grid.width

    @property
    def room(self) -> tuple[int, int]:
        return self.n_active + 1 + 2 * self.most_objects + self.grid.height * self.grid.width + _KINDS, 1

    @property
    def adjacent_actions(self) -> bool:
        return True

    def _places(self) -> tuple[int, int, int, int]:
        """Where in `index` the objects' kinds start, their cells, each cell's content, and the counts of the kinds."""
        kinds = self.n_active + 1
        contents = kinds + 2 * self.most_objects
        return kinds, kinds + self.most_objects, contents, contents + self.grid.height * self.grid.width

    def _object_finder(self) -> Compiled:
        kinds, cells, contents, counts = self._places()
        start, height, width, channels, channels_first = self.grid
        n_cells, flags = height * width, self.flags
        kinds_a_level = channels if self.graded else 0
        cell_stride, channel_stride = (1, n_cells) if channels_first else (channels, 1)

        @inline
        def note(visit: Record, number: int, kind: int, cell: int) -> None:
            visit.index[np.uint32(kinds + number)], visit.index[np.uint32(cells + number)] = kind, cell
            visit.index[counts + np.uint32(kind) % _KINDS] += 1

        @inline
        def find_objects(tables: Tables, visit: Record) -> int:
            """Returns how many there are, or −1 if a value is no finite number."""
            found, valid = 0, True
            for bucket in range(_KINDS):
                visit.index[counts + bucket] = 0
            for cell in range(n_cells):
                content = np.uint64(0)
                for channel in range(channels):
                    column = np.uint32(start + cell * cell_stride + channel * channel_stride)
                    if visit.row[column] != 0.0:
                        valid &= abs(visit.row[column]) <= 1e9
                        level = np.int64(np.rint(visit.row[column] * tables[0][column])) if valid else 0
                        if level:
                            content = _mix(_mix(content, channel), level)
                            if flags:
                                note(visit, found, channel + kinds_a_level * abs(int(level) - 1), cell)
                                found += 1
                visit.index[contents + cell] = content >> np.uint64(32)
                if content and not flags:
                    note(visit, found, visit.index[contents + cell], cell)
                    found += 1
            return found if valid else -1

        return find_objects

    def _anchor_code(self, add: Compiled) -> Compiled:
        kinds, cells, contents, counts = self._places()
        height, width, flags = self.grid.height, self.grid.width, self.flags

        @inline
        def relate(visit: Record, anchor: int, n_objects: int, others: np.uint64, size: int, limit: int) -> int:
            """Add an anchor's features to the `size` so far. Offsets stop at `limit`."""
            kind, cell = visit.index[kinds + anchor], np.int64(visit.index[cells + anchor])
            row, column = cell // width, cell % width
            near, around = _mix(_mix(others, _NEAR), kind), _mix(_mix(others, _AROUND), kind)
            for y in range(row - 2, row + 3):
                for x in range(column - 2, column + 3):
                    content = visit.index[contents + y * width + x] if 0 <= y < height and 0 <= x < width else 1
                    around = _mix(around, content)
                    if abs(y - row) < 2 and abs(x - column) < 2:
                        near = _mix(near, content)
            size = add(visit, add(visit, size, near), around)
            for other in range(n_objects):
                its_kind, its_cell = visit.index[kinds + other], np.int64(visit.index[cells + other])
                scenery = not flags and visit.index[counts + its_kind % _KINDS] > _CROWD
                if other != anchor and not scenery and size < limit:
                    offset = (its_cell // width - row) * 2 * width + its_cell % width - column
                    key = _mix(_mix(_mix(_OFFSET, kind), its_kind), offset)
                    size = add(visit, add(visit, size, key), _mix(_mix(key, _PLACED_OFFSET), cell))
            return size

        return relate

    def compile(self) -> EncoderCode:
        kinds, cells, contents, counts = self._places()
        n_actions = self.n_actions
        n_values = self.width
        size_at = self.n_active
        slots = np.uint64(self.slots - 1)
        start = self.grid.start
        end = self.grid.start + self.grid.size
        n_cells = self.grid.height * self.grid.width

        @inline
        def add(visit: Record, size: int, key: np.uint64) -> int:
            slot = ((key >> np.uint64(32)) * slots >> np.uint64(32)) + np.uint64(1)  # slot 0 is the constant's
            visit.index[np.uint32(size)] = np.int64(slot) * n_actions
            return size + 1

        find_objects, relate = self._object_finder(), self._anchor_code(add)

        @inline
        def encode(tables: Tables, visit: Record) -> bool:
            n_objects, size, others = find_objects(tables, visit), 1, np.uint64(0)
            valid, visit.index[0] = n_objects >= 0, 0
            for number in range(n_values - (end - start)):
                column = number if number < start else number + end - start
                valid &= abs(visit.row[column]) <= 1e9
                level = np.int64(np.rint(visit.row[column] * tables[0][column])) if valid else 0
                size = add(visit, size, _mix(_mix(_OTHER, column), level))
                others = _mix(others, level)
            for each in range(n_objects):
                size = add(visit, size, _mix(_mix(_PLACE, visit.index[kinds + each]), visit.index[cells + each]))

            n_anchors, anchors, whole = 0, _mix(others, _ANCHORS), _mix(others, _WHOLE)
            limit = size + _MOST_OFFSETS
            for each in range(n_objects):
                if visit.index[counts + visit.index[kinds + each] % _KINDS] == 1 and n_anchors < _MOST_ANCHORS:
                    size, n_anchors = relate(visit, each, n_objects, others, size, limit), n_anchors + 1
                    anchors = _mix(_mix(anchors, visit.index[kinds + each]), visit.index[cells + each])
            for cell in range(n_cells):
                whole = _mix(whole, visit.index[contents + cell])
            size = add(visit, add(visit, size, anchors), whole)
            visit.index[size_at], visit.value[0] = size, math.sqrt((1.0 - _CONSTANT**2) / (size - 1))
            return valid

        @inline
        def entry(tables: Tables, visit: Record, action: int, k: int) -> tuple[int, float]:
            return np.int64(visit.index[k]) + np.int64(np.uint32(action)), visit.value[0] if k else _CONSTANT  # type: ignore[return-value]

        return EncoderCode(encode, entry, inline(lambda visit: np.int64(visit.index[size_at])))


class ObjectEncoder(Encoder):
    """A value's category is the whole number nearest to it, times its `gains`. If `graded`, so is a flag's."""

    kind = "objects"
    wide = finds_objects = True

    def __init__(
        self, n_actions: int, grid: ArrayLike, gains: ArrayLike, flags: bool, slots: int, graded: bool
    ) -> None:
        gains = checks.finite_array("gains", gains, largest=_LARGEST_GAIN).ravel()
        slots = checks.count("slots", int(slots), 2)
        shape = Grid(*(checks.count("A grid's size", each, 0) for each in np.asarray(grid).tolist()))
        width = checks.count("The number of observation values", len(gains), high=limits.OBSERVATION_VALUES)
        if not 0 < shape.size <= width - shape.start:
            raise ValueError("The grid does not fit the observations")
        most = 3 + width + _MOST_OFFSETS + 1 + _SURROUNDINGS * _MOST_ANCHORS
        super().__init__(
            _ObjectLayout(n_actions, width, most, 1.0, shape, bool(flags), slots, bool(graded)),
            slots * n_actions,
            (gains,),
            grid=np.array(shape),
            gains=gains,
            flags=np.asarray(flags),
            slots=np.asarray(slots),
            graded=np.asarray(graded),
        )

    def suited_to(self, rows: np.ndarray, movable: np.ndarray) -> dict[str, np.ndarray]:
        """A few different fractions in the grid each get a category of their own. Many share `FRACTION_LEVELS`."""
        grid, gains = Grid(*self.arguments["grid"]), self.arguments["gains"].copy()
        inside = slice(grid.start, grid.start + grid.size)
        if not movable[inside].any():
            return {}
        values, gain = np.union1d(rows[:, inside], 0.0), gains[inside].min()
        if len(values) > limits.CATEGORIES:
            coarse = FRACTION_LEVELS / np.ptp(values)
            gains[inside] = gain if coarse / 2 <= gain <= 2 * coarse else coarse
        elif len(np.unique(np.rint(values * gain))) < len(values):
            gains[inside] = min(2 / np.diff(values).min(), _LARGEST_GAIN)
        return {"gains": gains}

    def add_to_values(self, weights: np.ndarray, amount: float) -> bool:
        weights[: self.layout.n_actions] += amount / _CONSTANT
        return True

    def by_feature(self, weights: np.ndarray) -> np.ndarray:
        return weights.reshape(-1, self.layout.n_actions)

    def describe(self) -> str:
        _, height, width, channels, _ = self.arguments["grid"]
        return f"objects and their offsets in a {height}×{width}×{channels} grid, {self.n_weights:,} weights"
