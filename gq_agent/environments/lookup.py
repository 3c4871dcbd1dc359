"""From a name to a registered environment."""

from __future__ import annotations

import importlib
import os

import gymnasium as gym

from gq_agent.support import checks
from gq_agent.support.aliases import Options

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


def make_registered(source: str | gym.envs.registration.EnvSpec, options: Options) -> gym.Env:
    try:
        return gym.make(find_id(source) if isinstance(source, str) else source, **options)
    except (gym.error.Error, ImportError, LookupError, AssertionError) as error:
        raise ValueError(f"Cannot make {getattr(source, 'id', source)!r}: {type(error).__name__}: {error}") from error
