"""The returns and lengths of a run's episodes, which compiled code records."""

import numpy as np

from gq_agent.loops.workspace import EPISODE_WINDOW
from gq_agent.support.aliases import Info


class Episodes:
    def __init__(self, record: np.void) -> None:
        self._record = record

    @property
    def count(self) -> int:
        return int(self._record["count"])

    def forget(self) -> None:
        self._record["count"] = self._record["return_sum"] = 0

    def recent(self) -> tuple[np.ndarray, np.ndarray]:
        """The returns and lengths of the last hundred, oldest first."""
        slots = np.arange(max(self.count - EPISODE_WINDOW, 0), self.count) % EPISODE_WINDOW
        return self._record["returns"][slots], self._record["lengths"][slots]

    def amend(self, back: int, monitored: Info | None) -> None:
        """Replace a finished episode's return and length by a `Monitor`'s, which has the unscaled rewards.

        `back` counts from the latest episode.
        """
        if back < EPISODE_WINDOW and isinstance(monitored, dict) and "r" in monitored and "l" in monitored:
            record, slot = self._record, (self.count - 1 - back) % EPISODE_WINDOW
            record["return_sum"] += float(monitored["r"]) - record["returns"][slot]
            record["returns"][slot] = float(monitored["r"])
            record["lengths"][slot] = int(monitored["l"])
