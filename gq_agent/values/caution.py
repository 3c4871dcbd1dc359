"""Keeping to a log by a lower confidence bound.

A greedy policy seeks out the values that are too high by chance. So each action loses a multiple of its standard
error, which falls with the square root of the *evidence*: the number of logged rows that show it in states like this.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gq_agent.features.functions import FunctionReader
from gq_agent.policies.heads import best_by_head
from gq_agent.spaces.observations import Reader
from gq_agent.support import limits
from gq_agent.values.value_function import ValueFunction

LEAST_EVIDENCE = 1e-6  # stands for none, and is clear of rounding
HALF_A_ROW = 0.5
STRAY = 2.0  # standard errors by which one more row might fall short. A few rows often miss a rare loss.


class CoverageReport(NamedTuple):
    share: float  # of the actions in the logged states that the data covers
    unseen_actions: list[int]  # never taken anywhere
    dead_ends: int  # transitions into a state about which the data says nothing


def reader_for_logs(reader: Reader) -> Reader:
    """Evidence goes by the observations themselves, and by a user's features only if nothing else can read those."""
    if not isinstance(reader, FunctionReader):
        return reader
    try:
        plain = Reader(reader.space)
    except ValueError:
        return reader
    return plain if plain.width <= limits.TILED_VALUES else reader


def _doubt(evidence: np.ndarray) -> np.ndarray:
    return 1 / np.sqrt(evidence) + STRAY / evidence


def penalties(evidence: np.ndarray, allowed: np.ndarray | None, heads: tuple[int, ...], margin: float) -> np.ndarray:
    """What each action loses. One with half the evidence of the best-known has enough, and loses nothing.

    So a log that tries everything alike gets its plain values. Of the others, one with under half a row is ruled out.
    """
    evidence = np.maximum(evidence, LEAST_EVIDENCE)
    if allowed is not None:
        evidence *= allowed
    enough = best_by_head(evidence, heads) / 2
    with np.errstate(divide="ignore", invalid="ignore"):
        excess = margin * np.maximum(_doubt(evidence) - _doubt(enough), 0.0)
    return np.where(evidence >= np.minimum(enough, HALF_A_ROW), excess, np.inf)


@dataclass(frozen=True)
class Caution:
    tallies: list[ValueFunction]  # one for each log: the rows that would show each action, if all were like this one
    freedom: float  # the rows are spread over this many free numbers of the fit
    margin: float  # what an action with one row of evidence loses
    report: CoverageReport

    def evidence(self, rows: np.ndarray) -> np.ndarray:
        return sum(each.action_values(rows) for each in self.tallies) / np.asarray(self.freedom)

    def penalties(self, rows: np.ndarray, allowed: np.ndarray | None) -> np.ndarray:
        return penalties(self.evidence(rows), allowed, self.tallies[0].heads, self.margin)
