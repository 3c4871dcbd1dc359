"""Value functions: what turns an observation into action values. Importing one's module registers it."""

from gq_agent.values.linear import LinearValues
from gq_agent.values.value_function import ValueFunction

__all__ = ["LinearValues", "ValueFunction"]
