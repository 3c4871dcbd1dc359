"""The agents that learn action values, and so a policy."""

from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from gq_agent.agents.base import BaseAgent
from gq_agent.data.transitions import MinariDataset, Transitions
from gq_agent.environments.making import EnvLike
from gq_agent.exporting import export
from gq_agent.features.choice import FeaturesLike
from gq_agent.offline.explanation import Explanation, explain
from gq_agent.offline.fit import FIT
from gq_agent.offline.learning import check_method, choose_method, learn_by_fit, measure_fit, open_passes, take_in
from gq_agent.policies.choice import PolicyLike
from gq_agent.rules import Rule, RuleLike
from gq_agent.rules.greedy_gq import GreedyGQ
from gq_agent.rules.q_learning import QLearning
from gq_agent.schedules import Rate
from gq_agent.spaces.schema import Label
from gq_agent.support import checks
from gq_agent.support.aliases import Action, Observation, PathLike
from gq_agent.training.callbacks import Callbacks, MaybeCallback
from gq_agent.training.state import FitReport
from gq_agent.values.caution import CoverageReport


class Agent(BaseAgent):
    """Learns action values Q(s,a) = θ·φ(s,a) by any update rule.

    None means what the environment brings, or else what suits its spaces; `settings` shows the outcome.

    Args:
        env: A name that `--env` takes, a `FiniteMDP`, a Gymnasium `Env` or `VectorEnv`, or a
            Stable-Baselines3 `VecEnv`. None for `learn_offline`.
        features: A `FeatureMap` such as `Tiles(...)` or `Network(...)`, an (S, A, N) array, or a function from
            observation to vector.
        target_policy: The policy to learn: `Greedy()`, `EpsilonGreedy(ε)`, `Softmax(σ)` or `Mellowmax(τ)`. Or a
            fixed one to evaluate: "uniform", an (S, A) or (A,) array, or a function from observation to probabilities.
        behavior_policy: The policy to act by, in any of those forms.
        gamma: The discount γ.
        alpha: θ's step size: a number, a schedule, or a function of the share of the run that remains.
        beta: ω's step size, likewise. The guard sets it, unless you give it or `regularization`.
        trace_decay: λ.
        regularization: κ, by which ω shrinks. Above 0, Greedy-GQ is QRC.
        theta0: The first θ: a vector, or one number for every weight.
        omega0: The first ω, likewise.
        seed: Seeds the environment, acting and `predict`, each with a stream of its own.
        tensorboard_log: The folder in which each run makes a folder of TensorBoard events.
        verbose: 1 prints the settings and each logged point.
        action_masks: Whether `learn` honours `info["action_mask"]` and the environment's `action_masks()`.
        algorithm: A rule's name, such as "sarsa", or a `Rule` of your own. By default "greedy-gq".
        textbook: Whether to run the rule as published: with no bound, and by default with one step size for all
            weights, ε-greedy behaviour, no centring and no replay. It is the default where all step sizes are given,
            or Greedy-GQ's `beta` or `regularization`.
        radius: After each update, project θ and ω onto the ball of this radius.
        sampling: "independent" draws each transition afresh from the behaviour policy's long-run distribution,
            in place of following a "trajectory". It needs a known model.
        replay: Replayed updates for each step of the environment. 0 turns replay off.
        centering: Whether the error that all values share moves them together. With γ = 1, the agent then
            maximises the average reward until an episode terminates.
        action_levels: How many values each dimension of a continuous action is cut into.
        choose_features: Whether `learn_offline` may choose other features than these. By default, if you give none.
        offline_trace_decay: λ for passes over logged data. By default the `trace_decay` that you give, or else 0.
        device: Ignored: there is only the CPU.
        **rule_settings: The rule's own rates and constants, such as `batch_size`.
    """

    _default_rule = GreedyGQ.name

    @classmethod
    def _runs(cls, rule: type[Rule]) -> bool:
        return not rule.state_values

    def __init__(
        self,
        env: EnvLike | None = None,
        features: FeaturesLike | None = None,
        target_policy: PolicyLike | None = None,
        behavior_policy: PolicyLike | None = None,
        gamma: float | None = None,
        alpha: Rate | None = None,
        beta: Rate | None = None,
        trace_decay: float | None = None,
        regularization: float | None = None,
        theta0: ArrayLike | None = None,
        omega0: ArrayLike | None = None,
        seed: int | None = None,
        tensorboard_log: PathLike | None = None,
        verbose: int = 0,
        action_masks: bool | None = None,
        *,
        algorithm: RuleLike | None = None,
        textbook: bool | None = None,
        radius: float | None = None,
        sampling: str | None = None,
        replay: float | None = None,
        centering: bool | None = None,
        action_levels: int | None = None,
        choose_features: bool | None = None,
        offline_trace_decay: float | None = None,
        device: object = None,
        **rule_settings: Rate,
    ) -> None:
        chosen = {
            "features": features,
            "target_policy": target_policy,
            "behavior_policy": behavior_policy,
            "gamma": gamma,
            "alpha": alpha,
            "beta": beta,
            "trace_decay": trace_decay,
            "regularization": regularization,
            "theta0": theta0,
            "omega0": omega0,
            "action_masks": action_masks,
            "textbook": textbook,
            "radius": radius,
            "sampling": sampling,
            "replay": replay,
            "centering": centering,
            "action_levels": action_levels,
            "choose_features": choose_features,
            "offline_trace_decay": offline_trace_decay,
        }
        super().__init__(env, algorithm, chosen | rule_settings, seed, tensorboard_log, verbose)

    @property
    def coverage(self) -> CoverageReport | None:
        """What the last logged data covered, while `predict` keeps to it."""
        state = self._learner.known_state
        return state.caution.report if state and state.caution else None

    @property
    def fit(self) -> FitReport | None:
        """How `learn_offline` last learnt, and whether that converged."""
        state = self._learner.known_state
        return state.fit if state else None

    def predict(
        self,
        observation: Observation,
        state: None = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool = True,
        action_masks: ArrayLike | None = None,
    ) -> tuple[Action, None]:
        """The greedy action, or else a draw from the target policy, for one observation or a batch.

        An agent that was fitted to a table takes rows with its columns, and gives its action labels.
        `state` and `episode_start` are unused, and the second result is None, as for any
        Stable-Baselines3 model without memory.
        """
        known = self._learner.state
        schema = known.schema
        observation = known.encoded(observation) if schema else observation
        rows, batched = known.values.reader.rows(observation)
        choices = known.decide(observation, rows, deterministic, action_masks)
        action = known.actions.to_env(choices) if batched else known.actions.one_to_env(choices.item(0), choices.copy)
        return schema.action.decode(action) if schema else action, None

    def q_values(self, obs: Observation) -> np.ndarray:
        """Q(s, ·): shape (A,) for one observation, (n, A) for a batch. A table's actions go as in `action_labels`."""
        known = self._learner.state
        rows, batched = known.values.reader.rows(known.encoded(obs))
        values = known.values.action_values(known.readable(rows))
        return values if batched else values[0]

    def explain(self, row: Observation) -> Explanation:
        """For one row of a table: the action, the next best, and the columns that most favour the first."""
        return explain(self._learner.state, row)

    @property
    def action_labels(self) -> list[Label] | None:
        """The actions of the table that the agent was fitted to, sorted; or None."""
        schema = self._learner.state.schema
        return list(schema.action.labels or ()) if schema else None

    def export(self, path: PathLike) -> Path:
        """Write the greedy policy as ONNX, or for finitely many states as a CSV lookup table, by `path`'s suffix."""
        return export(self._learner.state, Path(path).expanduser())

    def learn_offline(
        self,
        data: Transitions | str | MinariDataset,
        epochs: int | None = None,
        callback: MaybeCallback = None,
        log_interval: int | None = None,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
        cautious: bool = True,
        method: str | None = None,
    ) -> Self:
        """Learn from logged transitions. `fit` then says how that went; the other arguments are as for `learn`.

        Args:
            data: `Transitions`, a Minari dataset, or the id of a local one.
            epochs: Make this many passes of the update rule over the data.
            cautious: Let V̄ and `predict` go by lower confidence bounds. `coverage` says how many actions remain.
            method: "least-squares" fits the values until they converge, choosing their capacity by held-out
                episodes. "passes" runs the update rule: by default about five million updates, in at most 200
                epochs. The default is the fit, unless there are epochs, a step size that is not `adaptive`, a trace,
                a radius or another rule.
        """
        callbacks = Callbacks(callback, self)
        if callbacks.per_step:
            raise ValueError("learn_offline has no environment steps to call back on. Use Periodic(function).")
        data = data if isinstance(data, Transitions) else Transitions.from_minari(data)
        epochs = checks.optional_count("epochs", epochs)
        interval = checks.optional_count("log_interval", log_interval)
        check_method(method, epochs)
        self._refuse_overrides("update")
        data = self._learner.adopt_spaces(data)
        state = self._learner.state
        state.require_code()
        method = choose_method(state.settings, method, epochs)
        log = take_in(state, data)
        self._learner.forget_loops()
        name = self._open_log(tb_log_name, reset_num_timesteps)
        if method == FIT and (fit := learn_by_fit(log, cautious, reset_num_timesteps)):
            self._record_coverage()
            self._log_point(lambda: measure_fit(fit, state.learning))
            callbacks.on_pause()
        else:
            stream = open_passes(log, cautious, epochs, reset_num_timesteps)
            self._record_coverage()
            self._run(stream, state.learning.plan.end, callbacks, interval, name, progress_bar)
        return self

    def _record_coverage(self) -> None:
        if self.coverage:
            self.logger.record("data/coverage", self.coverage.share)


class GreedyGQAgent(Agent):
    """An `Agent` that runs Greedy-GQ (Maei et al. 2010; Wang and Zou 2020).

    With neither `beta` nor `regularization`, its correction is light until values keep overshooting their bound.
    """

    @classmethod
    def _runs(cls, rule: type[Rule]) -> bool:
        return issubclass(rule, GreedyGQ)


class QLearningAgent(Agent):
    """An `Agent` that runs Q-learning. It has no ω, so `beta`, `regularization` and `omega0` have no effect."""

    _default_rule = QLearning.name

    @classmethod
    def _runs(cls, rule: type[Rule]) -> bool:
        return issubclass(rule, QLearning)
