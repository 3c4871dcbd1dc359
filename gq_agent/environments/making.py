"""From whatever stands for an environment to the environment, and to what it tells an agent."""

import os
from collections.abc import Callable

import gymnasium as gym

from gq_agent.environments.kinds import (
    AnyEnv,
    is_vector,
    local_members,
    member_attribute,
    spaces_of,
    unwatched,
    vec_normalize,
)
from gq_agent.environments.lookup import find_id, make_registered, names_a_file
from gq_agent.environments.mdp import FiniteMDP
from gq_agent.environments.sampling import sample_observations
from gq_agent.environments.wrapping import Wrapping
from gq_agent.features.choice import Observed
from gq_agent.features.spaces import raw_space
from gq_agent.support import checks
from gq_agent.support.aliases import Options, PathLike

type EnvLike = (
    PathLike | FiniteMDP | gym.envs.registration.EnvSpec | gym.Env | gym.vector.VectorEnv | Callable[..., gym.Env]
)
OLD_API = (
    "This environment has the old gym API: reset must return (observation, info), and step five results. "
    "Port it to Gymnasium, or wrap it in shimmy's GymV21CompatibilityV0."
)


def make_env(source: EnvLike, **options: object) -> AnyEnv:
    """An environment from a name, a Gymnasium id, an MDP file, a `FiniteMDP`, or a function that makes one.

    An environment is returned as it is. `options` go to `gymnasium.make`.
    """
    if isinstance(source, str | os.PathLike) and names_a_file(source):
        source = FiniteMDP.from_file(source)
    if isinstance(source, FiniteMDP):
        limit = {} if source.time_limit is None else {"max_episode_steps": source.time_limit}
        return make_registered(find_id("FiniteMDP"), {"mdp": source} | limit | options)
    if isinstance(source, str | gym.envs.registration.EnvSpec):
        return make_registered(source, options)
    env: AnyEnv = source(**options) if callable(source) else source
    if not (hasattr(env, "step") and hasattr(env, "observation_space")):
        raise TypeError(f"env must be an environment, its name or an MDP file, not {checks.brief(env)}")
    if not isinstance(spaces_of(env)[0], gym.Space):
        raise TypeError(OLD_API)
    return env


def exact_model(env: AnyEnv) -> tuple[FiniteMDP, Wrapping] | None:
    """The model of what `env` really runs, or the one model that all members of a vector environment share."""
    members = [Wrapping.of(member) for member in local_members(unwatched(env))]
    first = FiniteMDP.under(members[0]) if members else None
    if first is None:
        return None
    for member in members[1:]:
        mdp = FiniteMDP.under(member)
        if mdp is None or (mdp.fingerprint, member.time_limit) != (first.fingerprint, members[0].time_limit):
            return None
    return first, members[0]


def brought_settings(env: AnyEnv) -> Options:
    """The settings that the environment brings, unless a wrapper has changed the spaces they are for."""
    if not (is_vector(env) or isinstance(env, gym.Env)) or not (defaults := member_attribute(env, "agent_defaults")):
        return {}
    base, (observations, actions) = member_attribute(env, "unwrapped"), spaces_of(env)
    return dict(defaults) if (raw_space(observations), actions) == spaces_of(base) else {}


def observed_in(env: AnyEnv) -> Observed:
    normalizer = vec_normalize(env)
    return Observed(
        spaces_of(env)[0],
        lambda: sample_observations(env),
        bool(normalizer and normalizer.norm_obs),
        getattr(normalizer, "norm_obs_keys", None),
    )
