"""All that an agent knows, apart from its environment and its logs. This is what a saved model holds."""

from __future__ import annotations

import copy
import warnings
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from gq_agent.data.coverage import Coverage
from gq_agent.engine import centering, survey
from gq_agent.engine.status import EXPLORATION
from gq_agent.engine.survey import Survey
from gq_agent.engine.weights import Weights
from gq_agent.features.choice import Observed, choose_features, for_joined
from gq_agent.features.linear import NO_MASKS, LinearQ
from gq_agent.features.spaces import raw_space, source_fingerprint
from gq_agent.policies import Greedy, Policy
from gq_agent.policies.choice import fixed_probabilities
from gq_agent.policies.heads import backup_by_heads
from gq_agent.policies.policy import probabilities
from gq_agent.rules import Rule
from gq_agent.schedules import Plan, Segment, TimesAlpha
from gq_agent.settings import Problem, Settings, describe_array, initial_weights, resolve
from gq_agent.spaces.actions import Actions
from gq_agent.spaces.masks import as_masks
from gq_agent.spaces.observations import is_discrete
from gq_agent.spaces.schema import Schema
from gq_agent.support.aliases import Json, Observation, Options

_TOO_LATE = 0.2  # the last share of a run
_PATIENCE = 10  # visits to each weight, for each step of the horizon
_PATIENCE_LIMITS = 5_000, 50_000  # the upper one is for features that generalise, of which few weights are in use


def pass_again(what: object, names: list[str]) -> str:
    return (
        f"{what} was made with your own code as {' and '.join(names)}, and a saved model holds no code. "
        f"Pass it again: load(path, {', '.join(f'{name}=...' for name in names)})"
    )


def problem_of(linear: LinearQ, actions: Actions) -> Problem:
    return Problem(linear.encoder, actions, is_discrete(raw_space(linear.reader.space)), linear.reader.n_states)


def first_draws(seed: int) -> list[int]:
    """Where the random numbers for acting, and for `predict`, start. The seed's own stream is the environment's."""
    return [each >> 2 for each in np.random.SeedSequence(seed, spawn_key=(0,)).generate_state(2, np.uint64).tolist()]


class FitReport(NamedTuple):
    """How an agent last learnt from logged data."""

    method: str  # "least-squares" or "passes"
    converged: bool | None  # None for passes, which simply stop
    iterations: int  # of the fit; or epochs
    ridges: list[float] | None  # that held-out episodes chose: for what all actions share, then for what each adds


@dataclass
class AgentState:
    linear: LinearQ
    actions: Actions
    settings: Settings
    weights: Weights
    seed: int
    predict_draws: np.ndarray  # one counter: the position in `predict`'s stream of random numbers
    normalized: bool = False  # whether observations came through VecNormalize
    wrapper: str | None = None  # the fingerprint of the feature wrapper that they came through
    online: bool = False  # whether it has learnt from anything but logged data
    coverage: Coverage | None = None  # restricts `decide` after learning offline
    fit: FitReport | None = None
    survey: Survey | None = None
    buffer: np.ndarray | None = None  # transitions to revisit
    plan: Plan = field(default_factory=Plan)
    start: Json = field(default_factory=dict)  # θ₀ and ω₀, described
    defaulted: list[str] = field(default_factory=list)  # settings that neither user nor environment gave
    unfinished: dict[str, np.ndarray] = field(default_factory=dict)  # episodes that were under way when saved
    missing: list[str] = field(default_factory=list)  # settings that were code, and were not passed to `load`
    schema: Schema | None = None  # of the table that it was fitted to
    trained_on: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))  # logged episodes' keys
    knot: int = 0  # the step at which `pass_knot` is next due

    @classmethod
    def new(
        cls, rule: type[Rule], observed: Observed, actions: Actions, chosen: Options, brought: Options, seed: int
    ) -> AgentState:
        """`chosen` holds the user's arguments, and `brought` the environment's."""
        wrapper, features = source_fingerprint(observed.space), chosen.get("features")
        if features is None and not wrapper:
            features = brought.get("state_features" if rule.state_values else "features")
        linear = choose_features(features, observed, actions.heads, rule.state_values)
        if (joined := actions.joined()) and (together := for_joined(linear, joined)):
            linear, actions = together, joined
        settings = resolve(rule, chosen, brought, problem_of(linear, actions))
        weights, start = Weights.zeros(rule.vectors, linear.encoder.n_weights), {}
        for name in ("theta", "omega"):
            if name in rule.vectors:
                first = initial_weights(f"{name}0", chosen.get(f"{name}0"), brought.get(f"{name}0"), len(weights.theta))
                if np.any(first):  # zeros take memory only where they are written
                    weights.assign(name, first)
                start[f"{name}0"] = describe_array(np.asarray(first))
        weights.turn_knobs(settings, linear.encoder)
        given = {name for name, value in chosen.items() if value is not None} | brought.keys()
        defaulted = [name for name in ("features", "theta0", *settings.values()) if name not in given]
        state = cls(linear, actions, settings, weights, seed, np.zeros(1, np.int64), observed.normalized, wrapper)
        state.survey, state.start, state.defaulted = Survey.of(linear), start, defaulted
        state.plan = Plan(patience=state._patience())
        state.seed_streams()
        return state

    def seed_streams(self) -> None:
        self.weights.clock["draws"], self.predict_draws[0] = first_draws(self.seed)

    def reseeded(self, seed: int) -> AgentState:
        """A copy of a state that has not learnt yet, with another seed."""
        twin = replace(self, weights=self.weights.copy(), seed=seed, predict_draws=self.predict_draws.copy(), knot=0)
        twin.survey, twin.buffer, twin.unfinished = copy.deepcopy(self.survey), None, {}
        twin.seed_streams()
        return twin

    def use_features(self, linear: LinearQ) -> None:
        """Swap the features of an agent that has not learnt yet."""
        if linear is not self.linear:
            names, status = self.weights.names, self.weights.status_array
            self.linear = linear
            self.weights = Weights(names, np.zeros((len(names), linear.encoder.n_weights)), status)

    def require_code(self, *names: str) -> None:
        """Refuse to go on if any of these settings, or of all, was the user's code and has not been passed again."""
        if missing := [name for name in self.missing if name in names or not names]:
            raise ValueError(pass_again("This model", missing))

    def rng(self, purpose: int) -> np.random.Generator:
        """A stream that depends on the seed and on how much has been learnt, and disturbs no other."""
        key = purpose, int(self.weights.clock["draws"])
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=key))

    def describe(self) -> Json:
        """The settings in force, with the defaults filled in."""
        encoder = self.linear.encoder
        described: Json = {"algorithm": self.settings.rule.name, "features": encoder.describe()}
        if "low" in encoder.arguments and not np.all(encoder.arguments.get("discrete", False)):
            described |= {bound: encoder.arguments[bound].tolist() for bound in ("low", "high")}
        if actions := self.actions.describe():
            described["actions"] = actions
        return described | self.settings.describe() | self.start | {"seed": self.seed}

    # Schedules

    def _patience(self) -> float:
        """Roughly, the steps that learning takes: some visits to each weight for each step that a value looks ahead."""
        weights, encoder = self.weights, self.linear.encoder
        horizon = 1 / max(1 - self.settings.gamma, 1e-3)
        if weights.guard["terminations"]:
            horizon = min(horizon, weights.clock["updates"] / weights.guard["terminations"])
        least, most = _PATIENCE_LIMITS
        steps = max(_PATIENCE * encoder.n_weights * horizon, least)
        return float(steps if encoder.aggregating else min(steps, most))

    def plan_run(self, n_steps: int, restart: bool) -> None:
        """Stretch the schedules over a run that ends `n_steps` from now. A plan with that end goes on."""
        weights = self.weights
        if restart:
            weights.clock["steps"] = weights.episodes["count"] = 0
            weights.clock["td_error_sum"] = weights.episodes["return_sum"] = 0.0
        if restart or (n_steps and weights.steps + n_steps != self.plan.end):
            self.plan = Plan(weights.steps, weights.steps + n_steps, self._patience())
        self.pass_knot()

    @property
    def steps(self) -> int:
        return self.weights.steps

    def follow_schedules(self) -> int:
        """Hand compiled code the stretch of each schedule that starts now. Returns the step where the first ends."""
        weights, settings, steps = self.weights, self.settings, self.steps
        schedules = [settings.alpha if isinstance(each, TimesAlpha) else each for each in settings.rates.values()]
        segments = [schedule.segment(steps, self.plan) for schedule in (*schedules, settings.exploration)]
        weights.knobs["segments"][: len(schedules)] = segments[:-1]
        weights.knobs["segments"][EXPLORATION] = segments[-1]
        end = min(segment.end for segment in segments)
        return min(end, self.plan.end) if steps < self.plan.end else end

    def pass_knot(self) -> None:
        """Do what is due at this step, and set `knot` to the next at which something is."""
        weights, settings, steps = self.weights, self.settings, self.steps
        if not weights.clock["updates"]:
            weights.allow_present_values(self.linear.encoder)
        self.knot = self.follow_schedules()
        if self.survey:
            self.knot = min(self.knot, steps + self._keep_survey(self.survey))
        if settings.centering:
            self.knot = min(self.knot, steps + self.review_centering(weights))

    def review_centering(self, weights: Weights) -> int:
        """For this agent's weights, or those of a run that follows its schedules. Returns the steps to the next."""
        first = self.settings.alpha.at(0, max(self.plan.end, 1))
        annealing = min(self._scheduled(0) / first, 1.0) if first else 0.0
        return centering.review(weights, self.linear.encoder, self.settings.gamma, annealing)

    def _keep_survey(self, kept: Survey) -> int:
        """Review the features if that is due, and return the steps until the next review."""
        rings, updates = self.weights.rings, int(self.weights.clock["updates"])
        if updates >= kept.due:
            # Near a run's end, too little learning is left to mend what changing the features would blur.
            if not 0 <= self.plan.end - self.steps < _TOO_LATE * (self.plan.end - self.plan.start):
                self.review_features(kept.rows[: rings["surveyed"]], updates)
            kept.due = survey.next_review(updates)
        rings["survey_stride"] = survey.stride(updates)
        return kept.due - updates

    def review_features(self, rows: np.ndarray, n_steps: int) -> None:
        if self.survey and len(rows):
            reviewed = self.survey.review(
                self.linear, self.weights.theta, rows, n_steps, wary=not self.settings.own_steps
            )
            if reviewed is not self.linear:
                self.linear, self.weights.stored[1:] = reviewed, 0.0
                self.weights.forget_usage()

    def rate(self, name: str) -> float:
        """The present value of one of the rule's rates."""
        number = list(self.settings.rates).index(name)
        return self._scheduled(number) * float(self.weights.knobs["factors"][number])

    @property
    def exploration(self) -> float:
        """The present value of the behaviour policy's parameter."""
        return self._scheduled(EXPLORATION)

    def exploration_at(self, step: int) -> float:
        """What `exploration` is on reaching a step of the present plan."""
        return max(self.settings.exploration.segment(max(step - 1, 0), self.plan).at(step), 0.0)

    def _scheduled(self, number: int) -> float:
        return max(Segment(*self.weights.knobs["segments"][number].tolist()).at(self.weights.steps), 0.0)

    # Logged data, and acting

    def go_online(self) -> None:
        """Exploring means trying the actions that logged data did not."""
        if self.coverage and self.coverage.report and self.coverage.report.share < 1:
            warnings.warn(
                "Learning online lifts the restriction to logged actions; the others are untrained", stacklevel=4
            )
        self.online, self.coverage = True, None

    def allowed(self, observations: Observation, rows: np.ndarray, action_masks: object = None) -> np.ndarray:
        """For each row, the actions that `action_masks`, the environment's model and the logged data all allow."""
        masks = NO_MASKS if action_masks is None else as_masks(action_masks, (len(rows), self.actions.count))
        if (by_state := self.settings.allowed) is not None:
            of_states = by_state[self.linear.reader.state_numbers(rows)]
            masks = masks & of_states if len(masks) else of_states
        if len(masks) and not masks.any(axis=1).all():
            raise ValueError("action_masks allows no action")
        if self.coverage:
            cells = self.coverage.rows(observations, self.linear.reader, rows)
            masks, _ = self.coverage.masks(cells, masks if len(masks) else None)
            if habits := self.coverage.habits:
                judged = self.linear.values(rows, self.weights.theta) - habits.caution * habits.rarity(cells)
                masks = backup_by_heads(Greedy(), np.where(masks, judged, -np.inf), self.actions.heads)[1] > 0
        return masks

    def decide(
        self, observations: Observation, rows: np.ndarray, deterministic: bool = True, action_masks: object = None
    ) -> np.ndarray:
        """The choices, of shape (n, heads), for observations and the rows that were read from them."""
        restricted = action_masks is not None or self.coverage or self.settings.allowed is not None
        masks = self.allowed(observations, rows, action_masks) if restricted else NO_MASKS
        target = self.settings.target_policy
        if deterministic:
            return self.linear.decide(rows, self.weights.theta, masks, None, self.predict_draws)
        self.require_code("target_policy")
        if isinstance(target, Policy):
            return self.linear.decide(rows, self.weights.theta, masks, target, self.predict_draws)
        chances = fixed_probabilities(target, self.linear.reader, observations, rows, self.actions.count)
        below = probabilities(chances, np.where(masks, 0.0, -np.inf) if len(masks) else 0.0 * chances).cumsum(axis=1)
        self.predict_draws += 1
        draws = np.random.default_rng(self.predict_draws).random((len(rows), 1))
        return (below > draws * below[:, -1:]).argmax(axis=1)[:, None]
