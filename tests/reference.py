"""The mathematics once more, dense and slow, for the compiled code to be checked against."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp, softmax


def target(q, name, parameter=0.0, mask=None):
    """V̄, ∂V̄/∂q and π."""
    if mask is not None:
        value, *parts = target(q[mask], name, parameter)
        spread = np.zeros((2, len(q)))
        spread[:, mask] = parts
        return value, *spread
    if name in ("greedy", "epsilon-greedy"):
        best = q == q.max()
        pi = (1 - parameter) * best / best.sum() + parameter / len(q)
        return pi @ q, pi, pi
    if name == "softmax":
        pi = softmax(parameter * q)
        return pi @ q, pi * (1 + parameter * (q - pi @ q)), pi
    value = (logsumexp(parameter * q) - np.log(len(q))) / parameter
    root = (
        brentq(lambda b: softmax(b * q) @ (q - value), 0, parameter, xtol=1e-14) if np.ptp(q) > 1e-6 else parameter / 2
    )
    return value, softmax(parameter * q), softmax(root * q)


def learn(
    transitions,
    phi,
    behavior,
    policy,
    theta,
    omega,
    gamma,
    alpha,
    beta,
    trace_decay=0.0,
    regularization=0.0,
    masks=None,
):
    """`phi(s)` has shape (A, N), and `behavior(s, q)` gives b(·|s). With no ω this is Q-learning."""
    trace = np.zeros_like(theta)
    for state, action, reward, after, terminated, truncated in transitions:
        mask, next_mask = (None, None) if masks is None else (masks[state], masks[after])
        here, there, discount = phi(state), phi(after), 0.0 if terminated else gamma
        value, slope, next_pi = target(there @ theta, *policy, mask=next_mask)
        delta = reward + discount * value - here[action] @ theta
        trace = here[action] + gamma * trace_decay * target(here @ theta, *policy, mask=mask)[2][action] * trace
        step = delta * trace
        if omega is not None:
            continuation = 0.0 if truncated else trace_decay * behavior(after, there @ theta) * next_pi
            step = step - discount * (omega @ trace) * (slope - continuation) @ there
            omega = omega + beta * (delta * trace - (omega @ here[action]) * here[action] - regularization * omega)
        theta = theta + alpha * step
        if terminated or truncated:
            trace = np.zeros_like(theta)
    return theta, omega
