"""What learning step by step keeps: the weights of each question, the counters, and what is due at which step."""

import copy

import numpy as np

from gq_agent.engine import centering
from gq_agent.engine.weights import Weights
from gq_agent.features.basis import Basis
from gq_agent.features.network import NetworkEncoder, network_in
from gq_agent.loops import explorer
from gq_agent.loops.workspace import status_type
from gq_agent.policies import HeldEpsilonGreedy, Policy
from gq_agent.schedules import NEVER, Plan, Segment
from gq_agent.settings import Settings
from gq_agent.training import bounds_tracker
from gq_agent.training.bounds_tracker import BoundsTracker
from gq_agent.training.episodes import Episodes
from gq_agent.training.network_trainer import BURST, NetworkTrainer
from gq_agent.values import LinearValues

_TOO_LATE = 0.2  # the last share of a run
_PATIENCE = 10  # visits to each weight, for each step of the horizon
_PATIENCE_LIMITS = 5_000, 50_000  # the upper one is for features that generalise, of which few weights are in use


class LearningState:
    """`values` gives what the `task` question has learnt. The `explorer` question is there for a run that explores."""

    def __init__(self, basis: Basis, settings: Settings) -> None:
        self.settings = settings
        self._point_into(np.zeros(1, status_type()))
        self.rings["sample_from"] = NEVER
        self.use_basis(basis)
        self.buffer: np.ndarray | None = None  # transitions to learn from again
        self.trainer: NetworkTrainer | None = None  # of a network, from that buffer
        self.unfinished: dict[str, np.ndarray] = {}  # episodes that were under way when saved
        self.plan = Plan(patience=self._patience())
        self.next_review = 0  # the step at which `review` is due

    def _point_into(self, status_array: np.ndarray) -> None:
        self.status_array, self.status = status_array, status_array[0]
        self.clock, self.rings = self.status["clock"], self.status["rings"]
        self.episodes = Episodes(self.status["episodes"])
        self._steps = status_array["clock"]["steps"]

    def use_basis(self, basis: Basis) -> None:
        """Take these features, with weights of 0."""
        n_weights = basis.encoder.n_weights
        self.task = Weights.zeros(self.settings.rule.vectors, n_weights, self.status["task"])
        self.explorer = Weights.zeros(("theta",), n_weights if self.settings.explores else 0, self.status["explorer"])
        self.explorer.guard["least_reward"] = explorer.LEAST_REWARD
        if self.settings.network:  # its rewards lie on both sides of 0; see `loops/rarity.py`
            self.explorer.guard["largest_reward"] = -explorer.LEAST_REWARD
        self.values, self.tracker = LinearValues(basis, self.task.theta), BoundsTracker.of(basis)
        self.configure(self.settings)

    def copy(self) -> LearningState:
        """Of a state that has not learnt yet."""
        twin = copy.copy(self)
        twin._point_into(self.status_array.copy())
        twin.task, twin.explorer = self.task.copy(twin.status["task"]), self.explorer.copy(twin.status["explorer"])
        basis = self.basis
        if self.settings.network:  # whose weights change as it learns
            basis = Basis(basis.reader, basis.encoder.with_arguments(basis.layout.n_actions), basis.heads)
        twin.values, twin.trainer = LinearValues(basis, twin.task.theta), None
        twin.tracker, twin.buffer, twin.unfinished, twin.next_review = copy.deepcopy(self.tracker), None, {}, 0
        return twin

    @property
    def basis(self) -> Basis:
        return self.values.basis

    @property
    def steps(self) -> int:
        return self._steps.item()

    @property
    def untrained(self) -> bool:
        return not (self.task.updates or self.task.theta.any())

    def configure(self, settings: Settings) -> None:
        """Hand compiled code the agent's settings, or those that it has for logged data."""
        encoder, compiled = self.basis.encoder, self.status["settings"]
        self.task.configure(settings)
        if settings.explores:
            self.explorer.configure(explorer.explorer_settings(settings))
            self.explorer.follow_schedules(explorer.explorer_settings(settings), 0, Plan(0, NEVER))
        compiled["replay"] = settings.replay
        compiled["explores"] = settings.explores
        compiled["holds_actions"] = isinstance(settings.behavior_policy, HeldEpsilonGreedy)
        compiled["uses_whole_returns"] = (
            settings.explores and encoder.finds_objects and isinstance(settings.target_policy, Policy)
        )
        if encoder.layout.norm_known:
            self.clock["norm_squared"] = encoder.largest_norm**2
        self.clock["per_norm"] = 1.0 / (self.clock["norm_squared"] or 1.0)

    def forget_usage(self) -> None:
        """The weights now stand for something else, so they take full steps again, and all is new to the explorer."""
        self.task.usage[:] = 0
        self.explorer.theta[:] = self.status["novelty_at_start"] = 0.0

    # Schedules

    def _patience(self) -> float:
        """Roughly, the steps that learning takes: some visits to each weight for each step that a value looks ahead."""
        encoder, horizon = self.basis.encoder, 1 / max(1 - self.settings.gamma, 1e-3)
        if terminations := self.task.guard["terminations"]:
            horizon = min(horizon, self.task.updates / terminations)
        least, most = _PATIENCE_LIMITS
        steps = max(_PATIENCE * encoder.n_weights * horizon, least)
        return float(steps if encoder.aggregating else min(steps, most))

    def plan_run(self, n_steps: int, restart: bool) -> None:
        """Stretch the schedules over a run that ends `n_steps` from now. A plan with that end goes on."""
        if restart:
            self.clock["steps"] = self.task.status["td_error_sum"] = 0
            self.episodes.forget()
        if restart or (n_steps and self.steps + n_steps != self.plan.end):
            self.plan = Plan(self.steps, self.steps + n_steps, self._patience())
        self.review()

    def follow_schedules(self) -> int:
        """Hand compiled code the stretch of each schedule that starts now. Returns the step where the first ends."""
        self.clock["exploration"] = exploration = self.settings.exploration.segment(self.steps, self.plan)
        end = min(exploration.end, self.task.follow_schedules(self.settings, self.steps, self.plan))
        return min(end, self.plan.end) if self.steps < self.plan.end else end

    def rate(self, name: str) -> float:
        """The present value of one of the rule's rates."""
        return self.task.rate(list(self.settings.rates).index(name), self.steps, float(self.clock["per_norm"]))

    @property
    def exploration(self) -> float:
        """The present value of the behaviour policy's parameter."""
        return max(Segment(*self.clock["exploration"].tolist()).at(self.steps), 0.0)

    def exploration_at(self, step: int) -> float:
        """What `exploration` is on reaching a step of the present plan."""
        return max(self.settings.exploration.segment(max(step - 1, 0), self.plan).at(step), 0.0)

    # Reviews

    def review(self) -> None:
        """Do what is due at this step, and set `next_review` to the next at which something is."""
        if not self.task.updates:
            self.task.allow_present_values(self.basis.encoder)
        self.next_review = self.follow_schedules()
        if self.tracker:
            self.next_review = min(self.next_review, self.steps + self._track_bounds(self.tracker))
        if network := network_in(self.basis.encoder):
            self.next_review = min(self.next_review, self.steps + self._train(network))
        elif self.settings.centering:
            self.next_review = min(self.next_review, self.steps + self.review_centering(self.task))

    def review_centering(self, weights: Weights) -> int:
        """For this agent's weights, or those of a run that follows its schedules. Returns the steps to the next."""
        alpha = self.settings.alpha
        first, now = alpha.at(0, max(self.plan.end, 1)), alpha.segment(self.steps, self.plan).at(self.steps)
        return centering.review(weights, self.basis.encoder, min(max(now, 0.0) / first, 1.0) if first else 0.0)

    @property
    def _near_end(self) -> bool:
        """Whether too little learning is left to mend what changing the features would blur."""
        return 0 <= self.plan.end - self.steps < _TOO_LATE * (self.plan.end - self.plan.start)

    def _train(self, network: NetworkEncoder) -> int:
        """Returns the steps until the next burst of updates."""
        if not network.weights.any():
            network.draw_weights(np.random.default_rng(self.clock["draws"]))
        if self.trainer:
            rates = np.array([self.rate(name) for name in self.settings.rates])
            # The explorer is consulted for a share ε of the time, and at every step until Q tells actions apart.
            explores = bool(self.status["settings"]["explores"]) and (self.exploration > 0 or not self.task.theta.any())
            self.trainer.catch_up(rates, not self._near_end, explores)
        return BURST - self.task.updates % BURST

    def _track_bounds(self, tracker: BoundsTracker) -> int:
        """Review the features if that is due, and return the steps until the next review."""
        updates = self.task.updates
        if updates >= tracker.due:
            if not self._near_end:
                self.review_features(tracker.rows[: self.rings["recorded"]], updates)
            tracker.due = bounds_tracker.next_review(updates)
        self.rings["record_stride"] = bounds_tracker.stride(updates)
        return tracker.due - updates

    def review_features(self, rows: np.ndarray, n_steps: int) -> None:
        if self.tracker and len(rows):
            basis = self.tracker.review(self.basis, self.task.theta, rows, n_steps, wary=not self.settings.own_steps)
            if basis is not self.basis:
                self.values.basis = basis
                self.task.stored[1:] = 0.0
                self.forget_usage()
