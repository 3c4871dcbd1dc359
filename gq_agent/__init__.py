"""Greedy-GQ: off-policy control that stays stable with linear features, for Gymnasium."""

import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gq_agent.api import *  # noqa: F403


def __getattr__(name: str) -> Any:
    """Load the library at first use, so that `gq-agent --help` waits for neither numba nor Gymnasium."""
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("gq-agent")
    if name != "__all__" and (name.startswith("_") or importlib.util.find_spec(f"gq_agent.{name}")):
        raise AttributeError(name)  # `from gq_agent import submodule` goes on to import it
    return getattr(importlib.import_module("gq_agent.api"), name)


def __dir__() -> list[str]:
    return __getattr__("__all__")
