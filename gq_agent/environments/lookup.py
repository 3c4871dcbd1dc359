"""From a name to a registered environment."""

import importlib
import os
import re
from collections.abc import Iterator
from importlib import metadata

import gymnasium as gym

from gq_agent.support import checks
from gq_agent.support.aliases import Options

_PACKAGE, _NAMESPACE = "gq_envs", "gq"


def names_a_file(name: str | os.PathLike[str]) -> bool:
    return not isinstance(name, str) or name.lower().endswith((".toml", ".toml.txt"))


def _ids() -> dict[str, str]:
    """The id that each name stands for."""
    # Later entries win: the newest version, and a stock environment over ours of the same name.
    specs = sorted(gym.registry.values(), key=lambda spec: (spec.namespace != _NAMESPACE, spec.version or 0))
    ids: dict[str, str] = {}
    for spec in specs:
        ids |= {spec.id: spec.id, spec.id.removesuffix(f"-v{spec.version}"): spec.id}
        if spec.namespace == _NAMESPACE:
            ids |= {spec.name: spec.id, f"{spec.name}-v{spec.version}": spec.id}
    return ids


def _first_word(name: str) -> str:
    return re.split(r"[/_-]", name.lower())[0]


def _modules_on_gymnasium() -> list[str]:
    """Those of the installed packages that depend on it."""
    found = metadata.packages_distributions().items()
    return [module for module, packages in found if "gymnasium" in str(metadata.requires(packages[0])).lower()]


def _register_installed(name: str) -> Iterator[None]:
    """Have more environments registered, one source at a time: ours, and then those of installed packages.

    Those are the packages that declare a `gymnasium.envs` entry point, and those that depend on Gymnasium and share
    a word with the first word of `name`, as ale_py does with ALE/Pong-v5.
    """
    importlib.import_module(_PACKAGE)
    yield
    word = _first_word(name)
    for point in sorted(metadata.entry_points(group="gymnasium.envs"), key=lambda point: word not in point.value):
        register, package = point.load(), point.module.split(".")[0]
        if callable(register) and not any(package in str(spec.entry_point) for spec in gym.registry.values()):
            register()  # importing it was not enough
        yield
    for module_name in _modules_on_gymnasium():
        if word in module_name.lower().split("_"):
            importlib.import_module(module_name)
            yield


def find_id(name: str) -> str:
    """The registered id for `name`, in any letter case and with or without its version."""
    for _ in _register_installed(name):
        if name in gym.registry or ":" in name:
            return name
        if found := {alias.lower(): env_id for alias, env_id in _ids().items()}.get(name.lower()):
            return found
    if name.endswith("Policy"):
        raise ValueError(f"There is no policy network to name: drop {name!r}, and write GreedyGQAgent(env)")
    for module in _modules_on_gymnasium():
        if _first_word(name) in module.lower().replace("_", ""):
            raise ValueError(f"Unknown environment {name!r}. If {module} registers it, write {module}:{name}")
    raise ValueError(
        f"Unknown environment {name!r}. {checks.suggestion(name, _ids())} "
        f"If a package registers it on import, write module:{name}"
    )


def make_registered(source: str | gym.envs.registration.EnvSpec, options: Options) -> gym.Env:
    try:
        return gym.make(find_id(source) if isinstance(source, str) else source, **options)
    except (gym.error.Error, ImportError, LookupError, AssertionError) as error:
        raise ValueError(f"Cannot make {getattr(source, 'id', source)!r}: {type(error).__name__}: {error}") from error
