"""The names by which commands know algorithms and environments."""

import pkgutil
import re
from pathlib import Path

from gq_agent.environments.lookup import find_id, names_a_file
from gq_agent.rules import Rule, RuleLike, as_rule
from gq_agent.support.aliases import Options

DQN = "dqn"
type Algorithm = type[Rule] | str  # the only text is DQN


def find_rule(algorithm: RuleLike) -> type[Rule]:
    """A rule, its name, or `module:Class` for one of the user's."""
    if isinstance(algorithm, str) and ":" in algorithm:
        try:
            algorithm = pkgutil.resolve_name(algorithm)
        except AttributeError as error:
            raise ValueError(f"Cannot find the rule {algorithm!r}: {error}") from None
    return as_rule(algorithm)


def find_algorithm(algorithm: RuleLike) -> Algorithm:
    return DQN if isinstance(algorithm, str) and algorithm.lower() == DQN else find_rule(algorithm)


def name_of(algorithm: Algorithm) -> str:
    return algorithm if isinstance(algorithm, str) else algorithm.name


def title_of(algorithm: Algorithm) -> str:
    return algorithm.upper() if isinstance(algorithm, str) else algorithm.title


def check_regularization(rule: type[Rule], settings: Options) -> None:
    """A rule that is named for its κ must not be run without one."""
    if (
        rule.constants.get("regularization")
        and isinstance(given := settings.get("regularization"), int | float)
        and not given
    ):
        raise ValueError(f"{rule.title} needs a regularization above 0")


def env_label(source: object) -> str:
    if isinstance(source, str | Path) and names_a_file(source):
        name = Path(source).stem
    elif isinstance(source, str):
        name = re.sub(r"^gq/(?!MountainCar)(\w+)-v0$", r"\1", find_id(source))
    else:
        name = getattr(getattr(source, "spec", None), "id", None) or getattr(source, "__name__", type(source).__name__)
    return safe_name(name)


def safe_name(name: str) -> str:
    """Safe in a path."""
    return re.sub(r"[^\w.-]+", "-", name).strip("-.")[:60] or "env"
