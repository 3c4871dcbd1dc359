"""The algorithms that the commands know by name."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from gq_agent import checks
from gq_agent.agent import Agent, GreedyGQAgent, QLearningAgent
from gq_agent.environments.lookup import find_id, names_a_file

DQN = "dqn"
LINEAR: dict[str, tuple[type[Agent], dict[str, Any]]] = {
    "greedy-gq": (GreedyGQAgent, {}),
    "q-learning": (QLearningAgent, {}),
    "qrc": (GreedyGQAgent, {"regularization": 1.0}),
}
TITLES = {"greedy-gq": "Greedy-GQ", "q-learning": "Q-learning", "qrc": "QRC", DQN: "DQN"}


def algorithm_name(name: str, allow_dqn: bool = False) -> str:
    known = {each.replace("-", ""): each for each in [*LINEAR, *[DQN] * allow_dqn]}
    found = known.get(re.sub("[-_]", "", str(name).lower()))
    if found is None:
        raise ValueError(f"Unknown algorithm {name!r}. {checks.suggestion(name, known.values())}")
    return found


def make_agent(algorithm: str, env: Any, settings: dict[str, Any], seed: int | None) -> Agent:
    kind, preset = LINEAR[algorithm]
    if preset and settings.get("regularization") == 0:
        raise ValueError("QRC needs a regularization above 0; at 0 it is greedy-gq")
    return kind(env, **preset | {name: value for name, value in settings.items() if value is not None}, seed=seed)


def env_label(source: Any) -> str:
    if isinstance(source, str | Path):
        name = (
            Path(source).stem
            if names_a_file(source)
            else re.sub(r"^gq/(MDP\d|Baird|Garnet)-v0$", r"\1", find_id(str(source)))
        )
    else:
        name = getattr(getattr(source, "spec", None), "id", None) or getattr(source, "__name__", type(source).__name__)
    return safe_name(name)


def safe_name(name: str) -> str:
    """Safe in a path."""
    return re.sub(r"[^\w.-]+", "-", name).strip("-.")[:60] or "env"
