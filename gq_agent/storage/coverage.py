"""What logged data covered, in a model's archive."""

import numpy as np

from gq_agent.data.coverage import BehaviorModel, Coverage, CoverageReport
from gq_agent.features.basis import Basis
from gq_agent.features.grid import GridEncoder
from gq_agent.features.packing import Arrays, prefixed, section
from gq_agent.features.spaces import plain_reader
from gq_agent.support import checks, limits
from gq_agent.support.aliases import Options
from gq_agent.values import ValueFunction


def pack_coverage(coverage: Coverage) -> Arrays:
    arrays = {"coverage.taken": coverage.taken, "coverage.seen": coverage.seen}
    if coverage.grid:
        arrays |= prefixed(coverage.grid.encoder.arguments, "coverage.grid.")
    if behavior := coverage.behavior_model:
        arrays |= prefixed(behavior.basis.encoder.arguments, "behavior.grid.")
        arrays |= {f"behavior.{name}": getattr(behavior, name) for name in ("weights", "rarities", "caution")}
    return arrays


def _grid(arguments: Options, values: ValueFunction) -> Basis | None:
    if not arguments:
        return None
    return Basis(plain_reader(values.reader.space), GridEncoder(sum(values.heads), **arguments), values.heads)


def _behavior_model(arrays: Arrays, values: ValueFunction) -> BehaviorModel | None:
    basis = _grid(section(arrays, "grid."), values)
    if basis is None:
        return None
    weights = checks.finite_array("behavior.weights", arrays["weights"], (basis.encoder.n_weights,))
    rarities = checks.finite_array("behavior.rarities", arrays["rarities"]).ravel()
    checks.count("The number of rarities", len(rarities))
    caution = checks.number("caution", float(arrays["caution"]), high=limits.STORED_NUMBER)
    return BehaviorModel(basis, weights, rarities, caution)


def unpack_coverage(report: list, arrays: Arrays, values: ValueFunction) -> Coverage:
    grid = _grid(section(arrays, "coverage.grid."), values)
    taken = arrays["coverage.taken"].reshape(sum(values.heads)) != 0
    seen = arrays["coverage.seen"].reshape(grid.encoder.n_weights if grid else 0) != 0
    if not np.any(taken):
        raise ValueError("its coverage allows no action")
    share, *rest = report
    behavior = _behavior_model(section(arrays, "behavior."), values) if grid else None
    return Coverage(taken, grid, seen, CoverageReport(checks.number("share", share, high=1), *rest), behavior)
