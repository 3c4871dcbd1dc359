"""From what `--env` takes to an environment."""

from __future__ import annotations

import importlib
import os
from typing import Any

import gymnasium as gym

from gq_agent import checks

_PACKAGE, _NAMESPACE = "gq_envs", "gq"


def names_a_file(name: str | os.PathLike[str]) -> bool:
    return not isinstance(name, str) or name.lower().endswith((".toml", ".toml.txt"))


def find_id(name: str) -> str:
    """The registered id for `name`, in any letter case and with or without its version."""
    importlib.import_module(_PACKAGE)
    if name in gym.registry or ":" in name:
        return name
    # Later entries win: the newest version, and a stock environment over ours of the same name.
    specs = sorted(gym.registry.values(), key=lambda spec: (spec.namespace != _NAMESPACE, spec.version or 0))
    ids: dict[str, str] = {}
    for spec in specs:
        ids |= {spec.id: spec.id, spec.id.removesuffix(f"-v{spec.version}"): spec.id}
        if spec.namespace == _NAMESPACE:
            ids |= {spec.name: spec.id, f"{spec.name}-v{spec.version}": spec.id}
    found = {alias.lower(): env_id for alias, env_id in ids.items()}.get(name.lower())
    if found:
        return found
    if name.endswith("Policy"):
        raise ValueError(f"There is no policy network to name: drop {name!r}, and write GreedyGQAgent(env)")
    raise ValueError(f"Unknown environment {name!r}. {checks.suggestion(name, ids)}")


def make_env(source: Any, **options: Any) -> Any:
    """An environment from a name, a Gymnasium id, an MDP file, a `FiniteMDP`, or a function that makes one.

    An environment is returned as it is. `options` go to `gymnasium.make`.
    """
    from gq_agent.finite.mdp import FiniteMDP

    if isinstance(source, str | os.PathLike) and names_a_file(source):
        source = FiniteMDP.from_file(source)
    if isinstance(source, FiniteMDP):
        limit: dict[str, Any] = {} if source.time_limit is None else {"max_episode_steps": source.time_limit}
        return gym.make(find_id("FiniteMDP"), mdp=source, **limit | options)
    if isinstance(source, str | gym.envs.registration.EnvSpec):
        try:
            return gym.make(find_id(source) if isinstance(source, str) else source, **options)
        except (gym.error.Error, ImportError, LookupError, AssertionError) as error:
            raise ValueError(
                f"Cannot make {getattr(source, 'id', source)!r}: {type(error).__name__}: {error}"
            ) from error
    if callable(source):
        source = source(**options)
    if not (hasattr(source, "step") and hasattr(source, "observation_space")):
        raise TypeError(f"env must be an environment, its name or an MDP file, not {checks.brief(source)}")
    return source
