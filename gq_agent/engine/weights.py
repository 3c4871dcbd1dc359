"""Python's side of a question: its vectors, and the status that compiled code keeps beside them."""

import math

import numpy as np

from gq_agent.engine.guard import LIGHT_BETA_SHARE, full_beta_share
from gq_agent.engine.question import Question
from gq_agent.engine.status import MEMORY, TRACE
from gq_agent.engine.step_sizes import USAGE
from gq_agent.features.encoder import Encoder
from gq_agent.policies import Policy
from gq_agent.schedules import NEVER, Plan, Segment, TimesAlpha
from gq_agent.settings import Settings
from gq_agent.support.matrices import norm

_RECENT_UPDATES = 1_000  # a sign of divergence counts for this long, or for a hundredth of all updates


def has_diverged(status: np.ndarray | np.void) -> np.ndarray:
    """For each question's status, whether a value far beyond what the rewards allow was met lately."""
    updates = status["updates"]
    return updates - status["guard"]["diverged_at"] <= np.maximum(_RECENT_UPDATES, updates // 100)


class Weights:
    """`stored` has a row for each of `names`, and `status` is a QUESTION. Neither is copied."""

    def __init__(self, names: tuple[str, ...], stored: np.ndarray, status: np.void) -> None:
        self.names = names
        self.stored = stored
        self.theta = stored[0]
        self.usage = np.zeros(0, USAGE)  # an entry for each weight, once an aid needs them
        self.status = status
        self.guard = status["guard"]
        self.centering = status["centering"]

    @classmethod
    def zeros(cls, names: tuple[str, ...], n_weights: int, status: np.void) -> Weights:
        """Zeros take memory only where they are written."""
        status["scales"] = 1.0
        status["guard"]["diverged_at"] = -NEVER
        return cls(names, np.zeros((len(names), n_weights)), status)

    def copy(self, status: np.void) -> Weights:
        twin = Weights(self.names, self.stored.copy(), status)
        twin.usage = self.usage.copy()
        return twin

    def question(self, n_actors: int, trace_capacity: int = 0) -> Question:
        """For compiled code, with new episodes."""
        traces = np.zeros((n_actors, trace_capacity), TRACE)
        memories, places = np.zeros(n_actors, MEMORY), np.zeros(traces.shape, np.uint32)
        return Question(self.status, self.stored, self.usage, memories, traces, places)

    @property
    def updates(self) -> int:
        return int(self.status["updates"])

    @property
    def fully_corrected(self) -> bool:
        return bool(self.guard["stage"])

    @property
    def diverged(self) -> bool:
        return bool(has_diverged(self.status))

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
        self.stored[number] = values
        self.status["scales"][number] = 1.0

    def configure(self, settings: Settings) -> None:
        """Hand compiled code the settings. The step sizes' schedules come by `follow_schedules`."""
        compiled, target, rule = self.status["settings"], settings.target_policy, settings.rule
        compiled["gamma"] = settings.gamma
        compiled["trace_decay"] = settings.trace_decay
        compiled["target_parameter"] = target.parameter if isinstance(target, Policy) else 0.0
        compiled["radius"] = settings.radius or math.inf
        compiled["constants"][: len(settings.constants)] = list(settings.constants.values())
        compiled["bounded"] = not settings.textbook
        compiled["guarded"] = settings.guarded
        compiled["centered"] = settings.centering
        compiled["tracks_usage"] = settings.tracks_usage
        compiled["full_beta_share"] = full_beta_share(settings.gamma, settings.trace_decay)
        for number, name in enumerate(self.names):
            compiled["stepped"][number] = settings.own_steps and settings.tracks_usage and name in rule.stepped
            compiled["lazy"][number] = settings.shrinks and name in rule.lazy
            if self.status["scales"][number] != 1 and not compiled["lazy"][number]:
                self.assign(name, self.vector(name))
        for rate, (name, schedule) in zip(compiled["rates"], settings.rates.items(), strict=False):
            rate["share"] = schedule.share if isinstance(schedule, TimesAlpha) else 1.0
            rate["normalized"] = settings.divides_by_norm and (name == "alpha" or isinstance(schedule, TimesAlpha))
            if name == "beta" and settings.guarded:
                rate["share"] = compiled["full_beta_share"] if self.fully_corrected else LIGHT_BETA_SHARE
        if settings.tracks_usage and not len(self.usage):
            self.usage = np.zeros(len(self.theta), USAGE)

    def follow_schedules(self, settings: Settings, step: int, plan: Plan) -> int:
        """Hand compiled code the stretch of each rate's schedule that `step` is in. Returns where the first ends."""
        schedules = [settings.alpha if isinstance(each, TimesAlpha) else each for each in settings.rates.values()]
        segments = [schedule.segment(step, plan) for schedule in schedules]
        self.status["settings"]["rates"]["schedule"][: len(segments)] = segments
        return min(segment.end for segment in segments)

    def rate(self, number: int, step: int, per_norm: float) -> float:
        """The value of one of the rule's rates."""
        segment, share, normalized = self.status["settings"]["rates"][number].tolist()
        return max(Segment(*segment).at(step), 0.0) * share * (per_norm if normalized else 1.0)

    def allow_present_values(self, encoder: Encoder) -> None:
        """Tell the guard that the values which θ gives now are the user's wish, and no sign of divergence."""
        largest = max(self.theta.max(), -self.theta.min())
        if largest:
            reach = min(largest * math.sqrt(encoder.layout.n_active), norm(self.theta))
            self.guard["first_values"] = reach * (encoder.largest_norm if encoder.layout.norm_known else 1.0)

    def expect_other_values(self, encoder: Encoder) -> None:
        """γ has changed. θ stays, but what was known of its level no longer holds."""
        self.allow_present_values(encoder)
        self.guard["low"] = self.guard["high"] = 0.0
        self.status["centering"] = np.zeros((), self.centering.dtype)
        self.centering["started_at"] = self.updates

    def note_rewards(self, rewards: np.ndarray, terminated: np.ndarray) -> None:
        """Count transitions that were learnt from outside the engine."""
        for name, some in (("reward", rewards[~terminated]), ("last_reward", rewards[terminated])):
            self.guard[f"least_{name}"] = some.min(initial=self.guard[f"least_{name}"])
            self.guard[f"largest_{name}"] = some.max(initial=self.guard[f"largest_{name}"])
        self.guard["terminations"] += terminated.sum()
        self.status["updates"] += len(rewards)
