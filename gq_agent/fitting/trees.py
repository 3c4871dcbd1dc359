"""Trees for a fit to try, grown by LightGBM (Ke et al. 2017). Only their splits are kept."""

import importlib.util
from collections.abc import Iterator
from typing import Any

import numpy as np

from gq_agent.features.forest import Tree
from gq_agent.fitting.stages import Stage
from gq_agent.fitting.tally import Observations
from gq_agent.support import limits
from gq_agent.support.aliases import Json

type Dataset = Any  # LightGBM is optional, so its types are not imported
_TREES_A_SWEEP, _MOST_SWEEPS = 3, 80
_RIDGE = 10.0
_SETTINGS = {
    "max_bin": 63,
    "bin_construct_sample_cnt": 30_000,
    "enable_bundle": False,
    "feature_pre_filter": False,
    "force_col_wise": True,
    "num_threads": 1,  # so that the result is the same everywhere, and a busy machine is no slower than it must be
    "verbosity": -1,
}


def can_grow(seen: Observations) -> bool:
    return bool(importlib.util.find_spec("lightgbm")) and seen.bins.sizes.max() <= limits.LABELS + 1


def _goes_left(node: Json, size: int) -> np.ndarray:
    """For each bin. Where LightGBM met no gaps, they go with most rows."""
    if node["decision_type"] == "==":
        goes_left = np.zeros(size, bool)
        goes_left[list(map(int, str(node["threshold"]).split("||")))] = True
        return goes_left
    goes_left = np.arange(size) <= node["threshold"]
    left, right = (
        node[side].get("internal_count", node[side].get("leaf_count")) for side in ("left_child", "right_child")
    )
    goes_left[-1] = node["default_left"] if node["missing_type"] == "NaN" else left > right
    return goes_left


def _tree(described: Json, sizes: np.ndarray) -> Tree:
    nodes, children = [described["tree_structure"]], []

    def number(child: Json) -> int:
        if "leaf_index" in child:
            return ~child["leaf_index"]
        nodes.append(child)
        return len(nodes) - 1

    for node in nodes:  # which grows meanwhile
        goes_left = _goes_left(node, sizes[node["split_feature"]])
        children.append(np.where(goes_left, number(node["left_child"]), number(node["right_child"])))
    columns = np.array([node["split_feature"] for node in nodes])
    return Tree(columns, np.concatenate(children).astype(np.int32), described["num_leaves"])


class Grower:
    """For these observations, as `Bins.apply` gives them."""

    def __init__(self, seen: Observations, binned: np.ndarray) -> None:
        import lightgbm

        self._sizes = seen.bins.sizes
        values = binned.T.astype(np.float32, order="F")
        values[(self._sizes - 1 == values) & ~seen.unordered] = np.nan
        labels = np.flatnonzero(seen.unordered).tolist()
        self._dataset: Dataset = lightgbm.Dataset(values, categorical_feature=labels, params=_SETTINGS).construct()

    def sweeps(self, places: np.ndarray, targets: np.ndarray, n_leaves: int, rate: float) -> Iterator[list[Stage]]:
        """A few more trees at a time, for the observations at `places`."""
        import lightgbm

        dataset = self._dataset.subset(places).construct()
        dataset.set_label(targets / (targets.std() or 1.0))  # its labels are float32
        shape = {"num_leaves": n_leaves, "learning_rate": rate, "lambda_l2": _RIDGE, "boost_from_average": False}
        booster = lightgbm.Booster(_SETTINGS | shape, dataset)
        for first in range(0, _MOST_SWEEPS * _TREES_A_SWEEP, _TREES_A_SWEEP):
            if any(booster.update() for _ in range(_TREES_A_SWEEP)):  # no split is left
                return
            grown = booster.dump_model(_TREES_A_SWEEP, first)["tree_info"]
            yield [Stage(_tree(each, self._sizes), rate, _RIDGE) for each in grown]
