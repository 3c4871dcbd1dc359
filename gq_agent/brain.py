"""All that an agent knows, apart from its environment and its logs. This is what a saved model holds."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from gymnasium import spaces

from gq_agent import checks
from gq_agent.core.learner import as_masks
from gq_agent.core.readout import NO_MASKS, Readout
from gq_agent.core.weights import Weights
from gq_agent.environments.anatomy import raw_space
from gq_agent.environments.vector import normalizes, spaces_of
from gq_agent.features.choice import choose_features
from gq_agent.offline.coverage import Coverage
from gq_agent.settings import Settings, count_actions, describe_array, initial_weights, resolve
from gq_agent.storage.spaces import same_space, source_fingerprint


def _seeded(settings: Settings, theta: np.ndarray, omega: np.ndarray | None, seed: int) -> tuple[Weights, np.ndarray]:
    # Spawned, because the seed's own stream is the environment's.
    acting, predicting = (np.random.SeedSequence(seed, spawn_key=(0,)).generate_state(2, np.uint64) >> 2).tolist()
    return Weights(settings, theta, omega, acting), np.array([predicting])


@dataclass
class Brain:
    observation_space: spaces.Space
    action_space: spaces.Discrete
    readout: Readout
    settings: Settings
    weights: Weights
    seed: int
    predict_rng: np.ndarray
    normalized: bool = False  # whether observations came through VecNormalize
    wrapper: str | None = None  # the fingerprint of the feature wrapper that they came through
    online: bool = False  # whether it has learnt from anything but logged data
    coverage: Coverage | None = None  # restricts `decide` after learning offline
    start: dict[str, Any] = field(default_factory=dict)  # θ₀ and ω₀, described
    defaulted: list[str] = field(default_factory=list)  # settings that neither user nor environment gave
    unfinished: dict[str, np.ndarray] = field(default_factory=dict)  # episodes that were under way when saved

    @classmethod
    def new(
        cls,
        observation_space: spaces.Space,
        action_space: Any,
        chosen: dict[str, Any],
        brought: dict[str, Any],
        sample: Callable[[], Any],
        seed: int,
        corrected: bool,
        normalized: bool = False,
    ) -> Brain:
        """`chosen` holds the user's arguments, and `brought` the environment's."""
        n_actions, wrapper = count_actions(action_space), source_fingerprint(observation_space)
        features = brought.get("features") if chosen["features"] is None and not wrapper else chosen["features"]
        readout = choose_features(features, observation_space, n_actions, sample, normalized)
        settings = resolve(chosen, brought, raw_space(observation_space), readout)
        theta, omega = (
            initial_weights(name, chosen[name], brought.get(name), readout.encoder.n_weights)
            for name in ("theta0", "omega0")
        )
        weights, predict_rng = _seeded(settings, theta, omega if corrected else None, seed)
        defaulted = [name for name, value in chosen.items() if value is None and name not in brought]
        start = {"theta0": describe_array(theta)} | ({"omega0": describe_array(omega)} if corrected else {})
        return cls(
            observation_space,
            action_space,
            readout,
            settings,
            weights,
            seed,
            predict_rng,
            normalized,
            wrapper,
            start=start,
            defaulted=defaulted,
        )

    def reseeded(self, seed: int) -> Brain:
        """A new brain that starts from these weights, with the same features and settings."""
        omega = self.weights.omega.copy() if self.weights.corrected else None
        weights, predict_rng = _seeded(self.settings, self.weights.theta.copy(), omega, seed)
        return replace(self, weights=weights, seed=seed, predict_rng=predict_rng, online=False, unfinished={})

    def check_fits(self, env: Any) -> None:
        observations, actions = spaces_of(env)
        for what, ours, theirs in (
            ("observation", self.observation_space, observations),
            ("action", self.action_space, actions),
        ):
            if not same_space(ours, theirs):
                raise ValueError(
                    f"The environment does not match the model: its {what} space is {checks.brief(theirs)}, "
                    f"but the model's is {checks.brief(ours)}"
                )
        if source_fingerprint(observations) != self.wrapper:
            raise ValueError("The environment does not match the model: its feature wrapper has other settings")
        if normalizes(env) != self.normalized:
            raise ValueError(
                f"The model was trained {'with' if self.normalized else 'without'} "
                "VecNormalize on observations; do the same here"
            )

    def go_offline(self) -> None:
        """Logged data is off-policy, where long traces can diverge: the default is to have none."""
        if "trace_decay" in self.defaulted:
            self.settings, self.weights.status["trace_decay"] = replace(self.settings, trace_decay=0.0), 0.0

    def start_from(self, value: float) -> None:
        """Give every action `value`, if the weights are still the default zeros and the features can."""
        flat = self.readout.encoder.flat(value)
        if flat is not None and "theta0" in self.defaulted and not self.weights.theta.any():
            self.weights.theta[:], self.start = flat, self.start | {"theta0": describe_array(flat)}

    def go_online(self) -> None:
        """Exploring means trying the actions that logged data did not."""
        if self.coverage and self.coverage.report and self.coverage.report.share < 1:
            warnings.warn(
                "Learning online lifts the restriction to logged actions; the others are untrained", stacklevel=3
            )
        self.online, self.coverage = True, None

    def rng(self, purpose: int) -> np.random.Generator:
        """A stream that depends on the seed and on how much has been learnt, and disturbs no other."""
        return np.random.default_rng(
            np.random.SeedSequence(self.seed, spawn_key=(purpose, int(self.weights.status["draws"])))
        )

    def decide(
        self, observations: Any, rows: np.ndarray, deterministic: bool = True, action_masks: Any = None
    ) -> np.ndarray:
        """Actions, counting from 0, for observations and the rows that were read from them."""
        masks = NO_MASKS
        if action_masks is not None:
            masks = as_masks(action_masks, (len(rows), self.readout.encoder.layout.n_actions))
            if not masks.any(axis=1).all():
                raise ValueError("action_masks allows no action")
        if self.coverage:
            cells = self.coverage.rows(observations, self.readout.reader, rows)
            masks, _ = self.coverage.masks(cells, masks if len(masks) else None)
        sampled = None if deterministic else self.settings.target_policy
        return self.readout.decide(rows, self.weights.theta, masks, sampled, self.predict_rng)
