"""From the `target_policy=` and `behavior_policy=` arguments to a policy."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from gq_agent.policies.policy import Policy
from gq_agent.schedules import Constant
from gq_agent.spaces.batches import split_batch
from gq_agent.spaces.observations import Reader
from gq_agent.support import checks
from gq_agent.support.aliases import Observation
from gq_agent.support.files import array_if_named
from gq_agent.support.notation import from_text

# Over action values; or fixed: a table with one row or one for each state, or a function of the observation.
type AnyPolicy = Policy | np.ndarray | Callable[[Observation], ArrayLike]
type PolicyLike = AnyPolicy | str | ArrayLike


def as_policy(setting: str, value: object, n_states: int | None, n_actions: int) -> AnyPolicy:
    value = array_if_named(value)
    if isinstance(value, str):
        value = np.full(n_actions, 1 / n_actions) if value.lower() == "uniform" else from_text(value)
    if isinstance(value, str):
        return Policy.parse(value)
    if isinstance(value, type):
        raise TypeError(f"{setting} must be a policy such as Softmax(1), not the class {value.__name__}")
    if isinstance(value, Policy) or callable(value):
        return value
    table = checks.floats(setting, value)
    if table.shape not in ((n_actions,), (1, n_actions), (n_states, n_actions)):
        by_state = f" or ({n_states}, {n_actions})" if n_states else ""
        raise ValueError(f"{setting} must have shape ({n_actions},){by_state}, not {table.shape}")
    return np.atleast_2d(checks.distribution(setting, table))


def is_fixed(value: object) -> bool:
    """Whether it is a policy that does not follow action values."""
    if isinstance(value, str):
        return value.partition(":")[0].strip().lower().replace("_", "-") not in Policy.kinds
    return not isinstance(value, Policy)


def as_target(value: object, n_states: int | None, n_actions: int) -> AnyPolicy:
    policy = as_policy("target_policy", value, n_states, n_actions)
    if isinstance(policy, Policy) and not isinstance(policy.schedule, Constant):
        raise ValueError(f"target_policy must stay fixed, but {policy} follows a schedule")
    return policy


def fixed_probabilities(
    policy: AnyPolicy, reader: Reader, observations: Observation, rows: np.ndarray, n_actions: int
) -> np.ndarray:
    """A table's or a function's probabilities, (n, A), for observations and the rows that were read from them."""
    if callable(policy):
        each = split_batch(reader.space, observations) or [observations]
        return checks.distribution("policy(observation)", [policy(one) for one in each], (len(rows), n_actions))
    table = np.asarray(policy)
    return table[reader.state_numbers(rows)] if len(table) > 1 else np.repeat(table, len(rows), axis=0)
