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


def greedy_gq_directions(step, phi, policy, theta, omega, gamma):
    """G and H of one transition."""
    state, action, reward, after, terminated, _ = step
    here, there, discount = phi(state)[action], phi(after), 0.0 if terminated else gamma
    value, slope, _ = target(there @ theta, *policy)
    delta = reward + discount * value - here @ theta
    return np.array([delta * here - discount * (omega @ here) * (slope @ there), (delta - omega @ here) * here])


def in_ball(weights, radius):
    return weights / np.maximum(np.linalg.norm(weights, axis=-1, keepdims=True) / radius, 1)


def minibatch(steps, directions, weights, rates, size):
    for start in range(0, len(steps) - size + 1, size):
        weights = weights + rates * np.mean(
            [directions(step, *weights) for step in steps[start : start + size]], axis=0
        )
    return weights


def nested(steps, directions, weights, rates, size, inner_steps):
    for number, start in enumerate(range(0, len(steps) - size + 1, size)):
        moving = [[1], [0]] if number % (inner_steps + 1) == inner_steps else [[0], [1]]
        weights = minibatch(steps[start : start + size], directions, weights, rates * moving, size)
    return weights


def variance_reduced_epoch(batch, draws, directions, weights, rates, radius):
    anchor = weights
    mean = np.mean([directions(step, *anchor) for step in batch], axis=0)
    for step in (batch[draw] for draw in draws):
        weights = in_ball(weights + rates * (directions(step, *weights) - directions(step, *anchor) + mean), radius)
    return weights


def target_q(steps, phi, theta, gamma, alpha, tau, ridge):
    slow = theta
    for state, action, reward, after, terminated, _ in steps:
        here = phi(state)[action]
        delta = reward + gamma * (not terminated) * max(phi(after) @ slow) - here @ theta
        theta, slow = theta + alpha * (delta * here - ridge * theta), slow + tau * (theta - slow)
    return theta, slow


def double_q_step(step, phi, learner, judge, gamma, alpha):
    """The learner's new weights."""
    state, action, reward, after, terminated, _ = step
    next_value = phi(after)[np.argmax(phi(after) @ learner)] @ judge
    return (
        learner
        + alpha * (reward + gamma * (not terminated) * next_value - phi(state)[action] @ learner) * phi(state)[action]
    )


def sarsa(steps, next_actions, phi, theta, gamma, alpha, trace_decay, replacing):
    trace = 0 * theta
    for (state, action, reward, after, terminated, truncated), next_action in zip(steps, next_actions, strict=True):
        here = phi(state)[action]
        trace = gamma * trace_decay * trace
        trace = np.where(here != 0, here, trace) if replacing else trace + here
        theta = (
            theta + alpha * (reward + gamma * (not terminated) * phi(after)[next_action] @ theta - here @ theta) * trace
        )
        trace = trace * (not (terminated or truncated))
    return theta


def online_lambda_return(features, rewards, theta, gamma, alpha, trace_decay):
    """The forward view that true online SARSA must equal, for one episode. `features` ends with a row of zeros."""
    history = [theta]
    for horizon in range(1, len(rewards) + 1):
        weights = theta
        for time in range(horizon):
            total = features[horizon] @ history[horizon - 1]
            for later in range(horizon - 1, time - 1, -1):
                estimate = features[later + 1] @ history[later]
                total = rewards[later] + gamma * ((1 - trace_decay) * estimate + trace_decay * total)
            weights = weights + alpha * (total - features[time] @ weights) * features[time]
        history.append(weights)
    return history[-1]


def predict(name, steps, x, ratios, theta, gamma, alpha, beta, trace_decay, regularization):
    omega, trace, followon, last_ratio = 0 * theta, 0 * theta, 0.0, 0.0
    for state, action, reward, after, terminated, truncated in steps:
        here, there, ratio, discount = x[state], x[after], ratios[state, action], gamma * (not terminated)
        delta = reward + discount * there @ theta - here @ theta
        followon = 1 + gamma * last_ratio * followon
        emphasis = trace_decay + (1 - trace_decay) * followon if name == "emphatic-td" else 1
        trace = ratio * (gamma * trace_decay * trace + emphasis * here)
        change = delta * trace
        if name in ("tdc", "tdrc"):
            change = change - discount * (1 - trace_decay) * (omega @ trace) * there
        if name == "gtd2":
            change = (omega @ here) * (here - discount * ratio * there)
        theta, last_ratio = theta + alpha * change, ratio
        omega = omega + beta * (delta * trace - (omega @ here) * here - regularization * omega)
        if terminated or truncated:
            trace, followon = 0 * trace, 0.0
    return theta, omega


def default_agent(transitions, phi, n_weights, gamma, alpha):
    """θ and ω of Greedy-GQ with the bound, each weight's own step size and the light correction, for λ = 0."""
    theta, omega, uses, recent, squares = np.zeros((5, n_weights))
    shares, going_on, ending = np.ones(n_weights), [0.0], [0.0]
    largest_norm = max(np.square(phi(step[0])).sum(axis=1).max() for step in transitions)
    for state, action, reward, after, terminated, _ in transitions:
        here, there, discount = phi(state)[action], phi(after), 0.0 if terminated else gamma
        (ending if terminated else going_on).append(reward)
        low, high = (side(going_on) / (1 - gamma) + side(ending) for side in (min, max))
        value, slope, _ = target(there @ theta, "greedy")
        delta, unbounded = (reward + discount * each - here @ theta for each in (np.clip(value, low, high), value))
        rate = alpha / largest_norm
        theta = theta + rate * shares * (delta * here - discount * (omega @ here) * (slope @ there))
        omega = (1 - alpha / 30) * omega + rate / 30 * shares * (unbounded - omega @ here) * here

        use = here**2 / largest_norm
        uses += use
        pace = use / np.minimum(30 + uses, 3000)
        recent += 10 * pace * (delta * np.sign(here) - recent)
        squares += 3 * pace * (delta**2 - squares)
        shares = np.minimum(30 / (30 + uses) + 2 * recent**2 / np.maximum(squares, 1e-300), 1)
    return theta, omega
