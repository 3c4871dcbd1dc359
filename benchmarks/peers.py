"""Greedy-GQ as the best users of JAX would write it. Run by `speed.py`, in the peers' environment.

Each function sets up and warms one case, and returns (function to time, steps that it makes).
"""

import numpy as np

GAMMA, ALPHA, BETA, EPSILON, TILINGS, TILES = 0.99, 0.1, 0.001, 0.1, 8, 8
LOW, HIGH = np.array([-1.2, -0.07]), np.array([0.6, 0.07])


def _timed_jax(run, n_runs, n_steps):
    """One compiled `scan`, or `vmap` over many."""
    import jax

    keys = jax.random.split(jax.random.key(0), n_runs)
    compiled, argument = (jax.jit(jax.vmap(run)), keys) if n_runs > 1 else (jax.jit(run), keys[0])
    theta = jax.block_until_ready(compiled(argument))
    assert np.isfinite(theta).all()
    assert theta.dtype == np.float64
    return lambda: jax.block_until_ready(compiled(argument)), n_runs * n_steps


def _jax_finite(model, features, first_action, soft, gamma, rates, start, n_runs, n_steps):
    """`model` is (successors, their probabilities, rewards), by state and action. `start` is (s, θ, ω).

    The behaviour policy is uniform, unless `first_action` gives the chance of the first of two actions.
    """
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    successors, chances, rewards = model
    n_states, n_actions, _ = features.shape
    in_order = successors.shape[2] == n_states  # then the outcome's number is the successor
    same_reward = rewards.flat[0] if np.ptp(rewards) == 0 else None
    features, successors, rewards = map(jnp.asarray, (features, successors, rewards))
    cumulative, (alpha, beta) = jnp.asarray(chances.cumsum(axis=2)[..., :-1]), rates

    def step(carry, draws):
        state, theta, omega = carry
        action = (draws[0] >= first_action if first_action else draws[0] * n_actions).astype(int)
        outcome = (draws[1] >= cumulative[state, action]).sum()
        after = outcome if in_order else successors[state, action, outcome].astype(int)
        phi, next_phi = features[state, action], features[after]
        next_q = (next_phi * theta).sum(axis=1)
        if soft:
            policy = jax.nn.softmax(next_q)
            value = (policy * next_q).sum()
            gradient = ((policy * (1 + next_q - value))[:, None] * next_phi).sum(axis=0)
        else:
            value, gradient = next_q.max(), features[after, next_q.argmax()]
        reward = rewards[state, action] if same_reward is None else same_reward
        delta, omega_phi = reward + gamma * value - (theta * phi).sum(), (omega * phi).sum()
        theta += alpha * (delta * phi - gamma * omega_phi * gradient)
        return (after, theta, omega + beta * (delta - omega_phi) * phi), None

    def run(key):
        draws = jax.random.uniform(key, (n_steps, 2), jnp.float32)  # all at once is faster than in the loop
        return jax.lax.scan(step, tuple(map(jnp.array, start)), draws)[0][1]

    return _timed_jax(run, n_runs, n_steps)


def _dense_model(transitions, reward):
    return np.indices(transitions.shape)[2], transitions, np.full(transitions.shape[:2], reward)


def jax_mdp3(n_runs, n_steps):
    features = np.random.default_rng(0).standard_normal((4, 2, 2))
    features /= np.linalg.norm(features, axis=2).max()
    transitions = np.full((4, 2, 4), 0.25)
    transitions[:, 0] = np.eye(4)
    rates, start = (n_steps ** (-2 / 3), n_steps ** (-1 / 3)), (1, [1.0, 2.0], [0.1, 0.1])
    return _jax_finite(_dense_model(transitions, 1.0), features, 0.5, True, 0.95, rates, start, n_runs, n_steps)


def jax_garnet(n_runs, n_steps):
    rng = np.random.default_rng(0)
    model = rng.random((30, 4, 30)).argsort()[..., :3], rng.dirichlet(np.ones(3), (30, 4)), rng.random((30, 4))
    features = rng.random((30, 4, 8))
    features /= np.linalg.norm(features, axis=2).max()
    return _jax_finite(model, features, None, True, GAMMA, (0.05, 0.05), (0, np.zeros(8), np.zeros(8)), n_runs, n_steps)


def jax_baird(n_runs, n_steps):
    transitions, features = np.zeros((7, 2, 7)), np.zeros((7, 2, 15))
    transitions[:, 0, :6], transitions[:, 1, 6] = 1 / 6, 1.0
    features[:, 0, 8:], features[:6, 1, :6], features[:6, 1, 7], features[6, 1, 6:8] = (
        np.eye(7),
        2 * np.eye(6),
        1,
        (1, 2),
    )
    start = 0, np.where(np.arange(15) == 6, 10.0, 1.0), np.zeros(15)
    return _jax_finite(
        _dense_model(transitions, 0.0), features, 6 / 7, False, GAMMA, (0.01, 0.05), start, n_runs, n_steps
    )


def jax_mountain_car(n_runs, n_steps):
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    import gymnax

    env, parameters = gymnax.make("MountainCar-v0")
    side, scale = TILES + 1, TILINGS**-0.5
    shifts = np.outer(np.arange(TILINGS), [1, 3]) % TILINGS

    def tiles(observation):
        position = jnp.clip((observation - LOW) / (HIGH - LOW) * TILES * TILINGS, 0, TILES * TILINGS - 1)
        cells = (position.astype(int) + shifts) // TILINGS
        return np.arange(TILINGS) * side**2 + cells[:, 0] * side + cells[:, 1]

    def run(key):
        first, rest = jax.random.split(key)
        observation, state = env.reset(first, parameters)

        def step(carry, draws):
            # Resetting by hand keeps the final observation, and draws no key inside the loop.
            state, active, theta, omega = carry
            q = theta[active].sum(axis=0) * scale
            action = jnp.where(draws[0] < EPSILON, (draws[0] / EPSILON * 3).astype(int), q.argmax())
            observation, moved, reward, done = env.step_env(first, state, action, parameters)[:4]
            after = tiles(observation)
            next_q = theta[after].sum(axis=0) * scale
            discount = GAMMA * (moved.position < parameters.goal_position)
            delta, omega_phi = reward + discount * next_q.max() - q[action], omega[active, action].sum() * scale
            theta = theta.at[active, action].add(ALPHA * delta * scale)
            theta = theta.at[after, next_q.argmax()].add(-ALPHA * discount * omega_phi * scale)
            omega = omega.at[active, action].add(BETA * (delta - omega_phi) * scale)
            done = done | (moved.time >= parameters.max_steps_in_episode)
            fresh = state.replace(position=-0.6 + 0.2 * draws[1], velocity=0.0, time=0)
            state = jax.tree.map(
                lambda new, old, like: jnp.where(done, new, old).astype(jnp.asarray(like).dtype), fresh, moved, state
            )
            return (state, tiles(jnp.array([state.position, state.velocity])), theta, omega), None

        zeros = jnp.zeros((TILINGS * side**2, 3))
        draws = jax.random.uniform(rest, (n_steps, 2), jnp.float32)
        return jax.lax.scan(step, (state, tiles(observation), zeros, zeros), draws)[0][2]

    return _timed_jax(run, n_runs, n_steps)
