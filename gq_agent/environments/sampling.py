"""Typical observations, for bounds that a space does not declare.

A user's environment may be slow, or hold a connection, so it is never copied and an agent never steps it unseen.
Only Gymnasium's own simulators and compiled ones are sampled, on an instance of their own.
"""

import contextlib
import copy
import dataclasses
import time
import warnings

import gymnasium as gym
import numpy as np

from gq_agent.environments.compiled import CompiledEnv
from gq_agent.environments.kinds import AnyEnv, layers, local_members, member_attribute, spaces_of, unwatched
from gq_agent.spaces.actions import Actions
from gq_agent.support.aliases import Observation

SAMPLE_STEPS = 3_000
_SEED = 0  # fixed, so that features depend on the environment alone and not on the agent's seed
_HARMLESS = ("gymnasium.envs.", "gq_envs.")
_WRAPPER_SECONDS = 1.0


def _harmless_twin(env: AnyEnv) -> gym.Env | None:
    """A new instance of what lies under `env`'s wrappers, with its time limit."""
    *_, base = layers(env)
    members = local_members(env if isinstance(env, gym.Env) else base)
    if not members:
        spec = member_attribute(env, "spec")
        limit = getattr(spec, "max_episode_steps", None)
    else:
        base, spec = members[0].unwrapped, members[0].unwrapped.spec
        limits = [layer._max_episode_steps for layer in layers(members[0]) if isinstance(layer, gym.wrappers.TimeLimit)]
        limit = min(limits, default=None)
        if isinstance(base, CompiledEnv):
            twin = CompiledEnv(
                base.simulator.dynamics,
                base.observation_space,
                base.n_actions,
                base.state,
                copy.deepcopy(base.simulation.parameters),
            )
            return gym.wrappers.TimeLimit(twin, limit) if limit else twin
    if not (isinstance(spec, gym.envs.registration.EnvSpec) and str(spec.entry_point).startswith(_HARMLESS)):
        return None
    not_for_one = ("render_mode", "num_envs", "vectorization_mode", "max_episode_steps")
    options = {name: value for name, value in spec.kwargs.items() if name not in not_for_one}
    return gym.make(
        dataclasses.replace(
            spec, kwargs=options, max_episode_steps=limit, additional_wrappers=(), disable_env_checker=True
        )
    )


def _random_play(env: gym.Env, seconds: float = np.inf) -> list[Observation]:
    actions, deadline = Actions(env.action_space), time.monotonic() + seconds
    draws = np.random.default_rng(_SEED + 1).integers(actions.heads, size=(SAMPLE_STEPS, len(actions.heads)))
    chosen = actions.to_env(draws + actions.head_starts)
    observation, seen = env.reset(seed=_SEED)[0], []
    for action in chosen if actions.first is None else chosen.tolist():
        seen.append(copy.deepcopy(observation))
        observation, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            seen.append(copy.deepcopy(observation))
            observation, _ = env.reset()
        if time.monotonic() > deadline:
            break
    return seen


def sample_observations(env: AnyEnv) -> list[Observation] | None:
    """The observations met under uniformly random actions, or None if that could do harm."""
    twin = _harmless_twin(env)
    if twin is None:
        return None
    with contextlib.closing(twin):
        return _random_play(twin) if twin.observation_space == spaces_of(env)[0] else None


def observations_for_wrapper(env: gym.Env) -> list[Observation]:
    """A feature wrapper's bounds can never move, so as a last resort it plays the environment itself, and says so."""
    if observations := sample_observations(env):
        return observations
    warnings.warn(
        f"Playing the environment at random for up to {SAMPLE_STEPS:,} steps or {_WRAPPER_SECONDS:g} s, to find its "
        "observations' range. Give low= and high= to skip this.",
        stacklevel=2,
    )
    return _random_play(unwatched(env), _WRAPPER_SECONDS)
