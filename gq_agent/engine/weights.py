"""An agent's vectors, and the status that compiled code keeps beside them."""

from __future__ import annotations

import math

import numpy as np

from gq_agent.engine.guard import LIGHT_BETA_SHARE, full_beta_share
from gq_agent.engine.status import EPISODE_WINDOW, STATUS
from gq_agent.engine.step_sizes import USAGE
from gq_agent.features.encoder import Encoder
from gq_agent.policies import Policy
from gq_agent.schedules import NEVER, TimesAlpha
from gq_agent.settings import Settings
from gq_agent.support.aliases import Info

_RECENT_UPDATES = 1_000  # a sign of divergence counts for this long, or for a hundredth of all updates


def norm(vector: np.ndarray) -> float:
    return math.sqrt(np.einsum("i,i", vector, vector))  # einsum leaves BLAS's threads asleep


def has_diverged(status: np.ndarray) -> np.ndarray:
    """For each status, whether a value far beyond what the rewards allow was met lately."""
    updates = status["clock"]["updates"]
    return updates - status["guard"]["diverged_at"] <= np.maximum(_RECENT_UPDATES, updates // 100)


class Weights:
    """`stored` has a row for each of `names`, and `status_array` one status. Neither is copied.

    `usage` and `novelty` have an entry for each weight, where an aid needs them.
    `clock`, `guard`, `centering`, `rings`, `knobs` and `episodes` are the parts of the status.
    """

    def __init__(self, names: tuple[str, ...], stored: np.ndarray, status_array: np.ndarray) -> None:
        self.names = names
        self.stored = stored
        self.theta = stored[0]
        self.usage, self.novelty = np.zeros(0, USAGE), np.zeros(0)
        self.status_array = status_array
        self.status = status = status_array[0]
        self.clock = status["clock"]
        self.guard = status["guard"]
        self.rings = status["rings"]
        self.knobs = status["knobs"]
        self.episodes = status["episodes"]
        self.centering = status["centering"]
        self._steps = status_array["clock"]["steps"]

    @classmethod
    def zeros(cls, names: tuple[str, ...], n_weights: int) -> Weights:
        weights = cls(names, np.zeros((len(names), n_weights)), np.zeros(1, STATUS))
        weights.start_centering()
        weights.status["scales"] = 1.0
        weights.rings["sample_from"] = NEVER
        weights.guard["diverged_at"] = -NEVER
        return weights

    def copy(self) -> Weights:
        twin = Weights(self.names, self.stored.copy(), self.status_array.copy())
        twin.usage, twin.novelty = self.usage.copy(), self.novelty.copy()
        return twin

    def make_room(self, usage: bool, novelty: bool) -> None:
        """For the aids that a loop runs. Zeros take memory only where they are written."""
        if usage and not len(self.usage):
            self.usage = np.zeros(len(self.theta), USAGE)
        if novelty and not len(self.novelty):
            self.novelty = np.zeros(len(self.theta))

    def forget_usage(self) -> None:
        """The weights now stand for something else, so they take full steps again, and all is new to the explorer."""
        self.usage[:], self.novelty[:], self.status["novelty_at_start"] = 0, 0.0, 0.0

    @property
    def fully_corrected(self) -> bool:
        return bool(self.guard["stage"])

    @property
    def steps(self) -> int:
        return self._steps.item()

    def vector(self, name: str) -> np.ndarray:
        """The array itself; or a read-only copy, while a lazy vector is scaled."""
        number = self.names.index(name)
        scale = self.status["scales"][number]
        if scale == 1:
            return self.stored[number]
        vector = self.stored[number] * scale
        vector.flags.writeable = False  # a write to this copy would be lost without a word
        return vector

    def assign(self, name: str, values: np.ndarray | float) -> None:
        number = self.names.index(name)
        self.stored[number], self.status["scales"][number] = values, 1.0

    def turn_knobs(self, settings: Settings, encoder: Encoder) -> None:
        """Hand compiled code the settings, as the guard and the features' norm have left them."""
        knobs, target = self.knobs, settings.target_policy
        knobs["gamma"] = settings.gamma
        knobs["trace_decay"] = settings.trace_decay
        knobs["replay"] = settings.replay
        knobs["radius"] = settings.radius or math.inf
        knobs["target_parameter"] = target.parameter if isinstance(target, Policy) else 0.0
        knobs["constants"][: len(settings.constants)] = list(settings.constants.values())
        for name, lazy, scale in zip(self.names, settings.lazy, self.status["scales"], strict=False):
            if scale != 1 and not lazy:
                self.assign(name, self.vector(name))
        if encoder.layout.norm_known:
            knobs["norm_squared"] = encoder.largest_norm**2
        alpha_factor = 1.0 / (knobs["norm_squared"] or 1.0) if settings.divides_by_norm else 1.0
        for number, schedule in enumerate(settings.rates.values()):
            share = schedule.share if isinstance(schedule, TimesAlpha) else 1.0
            follows = number == 0 or isinstance(schedule, TimesAlpha)
            knobs["follows_alpha"][number] = follows
            knobs["factors"][number] = share * alpha_factor if follows else 1.0
        if settings.guarded:
            full_share = full_beta_share(settings.gamma, settings.trace_decay)
            beta_share = full_share if self.fully_corrected else LIGHT_BETA_SHARE
            knobs["factors"][list(settings.rates).index("beta")] = alpha_factor * beta_share

    def allow_present_values(self, encoder: Encoder) -> None:
        """Tell the guard that the values which θ gives now are the user's wish, and no sign of divergence."""
        largest = max(self.theta.max(), -self.theta.min())
        if largest:
            reach = min(largest * math.sqrt(encoder.layout.n_active), norm(self.theta))
            self.guard["first_values"] = reach * (encoder.largest_norm if encoder.layout.norm_known else 1.0)

    def expect_other_values(self, encoder: Encoder) -> None:
        """γ has changed. θ stays, but what was known of its errors and their level no longer holds."""
        self.forget_usage()
        self.allow_present_values(encoder)
        self.guard["low"] = self.guard["high"] = 0.0
        self.start_centering()

    def start_centering(self) -> None:
        self.status_array["centering"] = 0
        self.centering["started_at"] = self.clock["updates"]

    def note_experience(self, rewards: np.ndarray, terminated: np.ndarray) -> None:
        """Count transitions that were learnt from outside the compiled loops."""
        for name, some in (("reward", rewards[~terminated]), ("last_reward", rewards[terminated])):
            self.guard[f"least_{name}"] = some.min(initial=self.guard[f"least_{name}"])
            self.guard[f"largest_{name}"] = some.max(initial=self.guard[f"largest_{name}"])
        self.guard["terminations"] += terminated.sum()
        self.clock["steps"] += len(rewards)
        self.clock["updates"] += len(rewards)

    @property
    def diverged(self) -> bool:
        return bool(has_diverged(self.status_array)[0])

    def recent_episodes(self) -> tuple[np.ndarray, np.ndarray]:
        """The returns and lengths of the last hundred."""
        count = min(self.episodes["count"], EPISODE_WINDOW)
        return self.episodes["returns"][:count], self.episodes["lengths"][:count]

    def amend_episode(self, back: int, record: Info | None) -> None:
        """Replace a finished episode's return and length by a `Monitor`'s record, which has the unscaled rewards.

        `back` counts from the latest episode.
        """
        if back < EPISODE_WINDOW and isinstance(record, dict) and "r" in record and "l" in record:
            episodes, episode_return = self.episodes, float(record["r"])
            slot = (episodes["count"] - 1 - back) % EPISODE_WINDOW
            episodes["return_sum"] += episode_return - episodes["returns"][slot]
            episodes["returns"][slot], episodes["lengths"][slot] = episode_return, int(record["l"])
