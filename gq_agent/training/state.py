"""All that an agent knows, apart from its environment and its logs. This is what a saved model holds."""

import warnings
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from gq_agent.features.basis import NO_MASKS, Basis
from gq_agent.features.choice import (
    FeaturesLike,
    Observed,
    choose_features,
    for_joined,
    network_basis,
    network_wins,
    parse_features,
)
from gq_agent.features.functions import FunctionReader
from gq_agent.features.network import Network, network_in
from gq_agent.features.spaces import raw_space, source_fingerprint
from gq_agent.policies import Policy
from gq_agent.policies.choice import fixed_probabilities
from gq_agent.policies.heads import best_by_head, best_choices
from gq_agent.policies.policy import probabilities
from gq_agent.rules import Rule
from gq_agent.settings import Problem, Settings, describe_array, initial_weights, lists_actions, resolve, suits_network
from gq_agent.spaces.actions import Actions
from gq_agent.spaces.observations import is_discrete
from gq_agent.spaces.schema import Schema
from gq_agent.support.aliases import Json, Observation, Options
from gq_agent.training.learning_state import LearningState
from gq_agent.values import LinearValues, ValueFunction
from gq_agent.values.caution import Caution, reader_for_logs
from gq_agent.values.value_function import draw


def pass_again(what: object, names: list[str]) -> str:
    return (
        f"{what} was made with your own code as {' and '.join(names)}, and a saved model holds no code. "
        f"Pass it again: load(path, {', '.join(f'{name}=...' for name in names)})"
    )


def problem_of(values: ValueFunction | Basis, actions: Actions) -> Problem:
    basis = values.basis if isinstance(values, LinearValues) else values
    discrete, n_states = is_discrete(raw_space(values.reader.space)), values.reader.n_states
    if not isinstance(basis, Basis):
        return Problem(actions, n_states, discrete)
    encoder = basis.encoder
    tabular = discrete and not encoder.wide and bool(np.all(encoder.arguments.get("discrete", True)))
    network = network_in(encoder) is not None
    return Problem(actions, n_states, tabular, encoder.wide, encoder.can_shift, encoder.finds_objects, network)


def _basis_for(
    features: FeaturesLike | None, observed: Observed, actions: Actions, state_values: bool
) -> tuple[Basis, Actions]:
    """With the actions as those features take them."""
    if isinstance(features, Network):
        return network_basis(features, observed, actions)
    basis = choose_features(features, observed, actions.heads, state_values)
    if (joined := actions.joined()) and (together := for_joined(basis, joined)):
        return together, joined
    return basis, actions


def first_draws(seed: int) -> list[int]:
    """Where the random numbers for acting, and for `predict`, start. The seed's own stream is the environment's."""
    return [each >> 2 for each in np.random.SeedSequence(seed, spawn_key=(0,)).generate_state(2, np.uint64).tolist()]


class FitReport(NamedTuple):
    """How an agent last learnt from logged data."""

    method: str  # "least-squares" or "passes"
    converged: bool | None  # None for passes, which simply stop
    iterations: int  # of the fit; or epochs
    ridges: list[float] | None  # for given features: that of what all actions share, then of what each adds
    chosen: str | None = None  # what the fit is made of, in words


@dataclass
class AgentState:
    values: ValueFunction
    actions: Actions
    settings: Settings
    seed: int
    known_learning: LearningState | None  # None for values that cannot be learnt step by step
    predict_draws: np.ndarray = field(default_factory=lambda: np.zeros(1, np.int64))  # a counter of random numbers
    first_weights: Json = field(default_factory=dict)  # θ₀ and ω₀, described
    missing: list[str] = field(default_factory=list)  # settings that were code, and were not passed to `load`
    online: bool = False  # whether it has learnt from anything but logged data
    # Where observations came from
    normalized: bool = False  # whether through VecNormalize
    wrapper: str | None = None  # the fingerprint of a feature wrapper
    schema: Schema | None = None  # of a table
    # What logged data showed
    caution: Caution | None = None  # restricts `decide`
    fit: FitReport | None = None
    trained_on: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))  # the episodes' keys

    @classmethod
    def new(
        cls, rule: type[Rule], observed: Observed, actions: Actions, chosen: Options, brought: Options, seed: int
    ) -> AgentState:
        """`chosen` holds the user's arguments, and `brought` the environment's."""
        wrapper, features = source_fingerprint(observed.space), chosen.get("features")
        if features is None and not wrapper:
            features = brought.get("state_features" if rule.state_values else "features")
        if features is None and suits_network(rule, chosen, brought) and network_wins(observed):
            features = Network()
        features = parse_features(features)
        has_network, is_default = isinstance(features, Network), features is None and not observed.logged
        if (has_network or (is_default and not rule.state_values)) and not lists_actions(chosen, brought):
            actions = actions.finer(shared=has_network)
        basis, actions = _basis_for(features, observed, actions, rule.state_values)
        settings = resolve(rule, chosen, brought, problem_of(basis, actions))
        learning = LearningState(basis, settings)
        state = cls(learning.values, actions, settings, seed, learning, normalized=observed.normalized, wrapper=wrapper)
        for name in ("theta", "omega"):
            if name in rule.vectors:
                key = f"{name}0"
                first = initial_weights(key, chosen.get(key), brought.get(key), basis.encoder.n_weights)
                if np.any(first):  # zeros take memory only where they are written
                    learning.task.assign(name, first)
                state.first_weights[key] = describe_array(np.asarray(first))
        state.seed_streams()
        return state

    @property
    def learning(self) -> LearningState:
        if self.known_learning is None:
            raise ValueError(f"This agent has {self.values.kind} values, which have no weights to learn step by step")
        return self.known_learning

    def adopt(self, values: ValueFunction) -> None:
        """Predict by `values` from now on. If they are linear, learning can go on from them."""
        if not isinstance(values, LinearValues):
            self.values, self.known_learning = values, None
            return
        learning = self.known_learning or LearningState(values.basis, self.settings)
        if values.basis is not learning.basis:
            learning.use_basis(values.basis)
        learning.task.assign("theta", values.theta)
        learning.task.allow_present_values(values.basis.encoder)
        self.values, self.known_learning = learning.values, learning

    def seed_streams(self) -> None:
        acting, self.predict_draws[0] = first_draws(self.seed)
        if self.known_learning:
            self.known_learning.clock["draws"] = acting

    def reseeded(self, seed: int) -> AgentState:
        """A copy of a state that has not learnt yet, with another seed."""
        learning, draws = self.learning.copy(), self.predict_draws.copy()
        twin = replace(self, values=learning.values, known_learning=learning, seed=seed, predict_draws=draws)
        twin.seed_streams()
        return twin

    def require_code(self, *names: str) -> None:
        """Refuse to go on if any of these settings, or of all, was the user's code and has not been passed again."""
        if missing := [name for name in self.missing if name in names or not names]:
            raise ValueError(pass_again("This model", missing))

    def require_learning(self) -> None:
        if self.known_learning and self.known_learning.untrained and not self.fit:
            raise ValueError("The agent has not learnt anything yet. If its fit was interrupted, fit it again.")

    def rng(self, purpose: int) -> np.random.Generator:
        """A stream that depends on the seed and on how much has been learnt, and disturbs no other."""
        key = purpose, int(self.learning.clock["draws"])
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=key))

    def describe(self) -> Json:
        """The settings in force, with the defaults filled in."""
        described = {"algorithm": self.settings.rule.name} | self.values.describe()
        if actions := self.actions.describe():
            described["actions"] = actions
        return described | self.settings.describe() | self.first_weights | {"seed": self.seed}

    def go_online(self) -> None:
        """Exploring means trying the actions that logged data did not."""
        if self.caution and self.caution.report.share < 1:
            warnings.warn(
                "Learning online lifts the restriction to logged actions; the others are untrained", stacklevel=4
            )
        self.online, self.caution = True, None

    def encoded(self, table: Observation) -> Observation:
        """A table's rows as observations. A user's function gets no gaps."""
        if not self.schema:
            return table
        codes = self.schema.encode(table)
        return self.schema.filled_codes(codes) if isinstance(self.values.reader, FunctionReader) else codes

    def readable(self, rows: np.ndarray) -> np.ndarray:
        """With a table's gaps filled, unless the values take them or a function has made the rows."""
        is_ready = self.values.takes_gaps or isinstance(self.values.reader, FunctionReader)
        return rows if is_ready or not self.schema else self.schema.filled(rows)

    def permitted(self, rows: np.ndarray, action_masks: object = None) -> np.ndarray | None:
        """For each row, the actions that `action_masks`, the environment's model and the table's flags all allow."""
        by_state = self.settings.allowed
        sources = [
            None if action_masks is None else self.actions.masks(action_masks, len(rows)),
            None if by_state is None else by_state[self.values.reader.state_numbers(rows)],
            self.schema.allowed(rows) if self.schema else None,
        ]
        if not (given := [masks for masks in sources if masks is not None]):
            return None
        masks = np.logical_and.reduce(given)
        if not masks.any(axis=1).all():
            raise ValueError("action_masks allows no action" if action_masks is not None else "A row allows no action")
        return masks

    def penalties(self, observations: Observation, rows: np.ndarray, action_masks: object = None) -> np.ndarray | None:
        """What each action's value loses before the best is chosen: infinity for one that is ruled out."""
        masks = self.permitted(rows, action_masks)
        if not (caution := self.caution):
            return None if masks is None else np.where(masks, 0.0, np.inf)
        reader = reader_for_logs(self.values.reader)
        return caution.penalties(
            self.readable(rows) if reader is self.values.reader else reader.rows(observations)[0], masks
        )

    def decide(
        self, observations: Observation, rows: np.ndarray, deterministic: bool = True, action_masks: object = None
    ) -> np.ndarray:
        """The choices, of shape (n, heads), for observations and the rows that were read from them."""
        masks = NO_MASKS
        if action_masks is not None or self.caution or self.schema or self.settings.allowed is not None:
            penalties, rows = self.penalties(observations, rows, action_masks), self.readable(rows)
            if penalties is not None and self.caution and self.caution.margin:
                scores = self.values.action_values(rows) - penalties
                if deterministic:
                    return best_choices(scores, self.actions.heads)
                masks = scores == best_by_head(scores, self.actions.heads)
            elif penalties is not None:
                masks = np.ascontiguousarray(penalties < np.inf)
        if deterministic:
            return self.values.choose(rows, masks, None, self.predict_draws)
        self.require_code("target_policy")
        target = self.settings.target_policy
        if isinstance(target, Policy):
            return self.values.choose(rows, masks, target, self.predict_draws)
        chances = fixed_probabilities(target, self.values.reader, observations, rows, self.actions.count)
        chances = probabilities(chances, np.where(masks, 0.0, -np.inf) if len(masks) else 0.0 * chances)
        return draw(chances, self.predict_draws)[:, None]
