"""Greedy-GQ as the best users of JAX and of NumPy would write it. Run by `speed.py`, in the peers' environment.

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
    assert np.isfinite(theta).all() and theta.dtype == np.float64
    return lambda: jax.block_until_ready(compiled(argument)), n_runs * n_steps


def jax_mdp3(n_runs, n_steps):
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    features = np.random.default_rng(0).standard_normal((4, 2, 2))
    features = jnp.asarray(features / np.linalg.norm(features, axis=2).max())
    transitions = np.full((4, 2, 4), 0.25)
    transitions[:, 0] = np.eye(4)
    cumulative = jnp.asarray(transitions.cumsum(axis=2)[..., :-1])
    alpha, beta, gamma = n_steps ** (-2 / 3), n_steps ** (-1 / 3), 0.95

    def step(carry, draws):
        state, theta, omega = carry
        action = (draws[0] >= 0.5).astype(int)
        after = (draws[1] >= cumulative[state, action]).sum()
        phi, next_phi = features[state, action], features[after]
        next_q = (next_phi * theta).sum(axis=1)
        policy = jax.nn.softmax(next_q)
        value = (policy * next_q).sum()
        gradient = ((policy * (1 + next_q - value))[:, None] * next_phi).sum(axis=0)
        delta, omega_phi = 1 + gamma * value - (theta * phi).sum(), (omega * phi).sum()
        theta += alpha * (delta * phi - gamma * omega_phi * gradient)
        return (after, theta, omega + beta * (delta - omega_phi) * phi), None

    def run(key):
        draws = jax.random.uniform(key, (n_steps, 2), jnp.float32)  # all at once is faster than in the loop
        return jax.lax.scan(step, (jnp.array(1), jnp.array([1.0, 2.0]), jnp.array([0.1, 0.1])), draws)[0][1]

    return _timed_jax(run, n_runs, n_steps)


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


def numpy_mountain_car(n_steps):
    import gymnasium as gym
    from PyFixedReps import TileCoder, TileCoderConfig

    env, scale = gym.make("MountainCar-v0"), TILINGS**-0.5
    coder = TileCoder(
        TileCoderConfig(tiles=TILES, tilings=TILINGS, dims=2, input_ranges=list(zip(LOW, HIGH, strict=True)))
    )
    coder.get_indices(LOW)

    def run():
        theta, omega = np.zeros((2, 3, coder.features()))
        active = coder.get_indices(env.reset(seed=0)[0])
        for draw in np.random.default_rng(0).random(n_steps).tolist():
            q = theta[:, active].sum(axis=1)
            action = int(draw / EPSILON * 3) if draw < EPSILON else int(q.argmax())
            observation, reward, terminated, truncated, _ = env.step(action)
            after = coder.get_indices(observation)
            next_q = theta[:, after].sum(axis=1)
            best, discount = next_q.argmax(), 0.0 if terminated else GAMMA
            delta = reward + (discount * next_q[best] - q[action]) * scale
            omega_phi = omega[action][active].sum() * scale
            theta[action][active] += ALPHA * delta * scale
            theta[best][after] -= ALPHA * discount * omega_phi * scale
            omega[action][active] += BETA * (delta - omega_phi) * scale
            active = coder.get_indices(env.reset()[0]) if terminated or truncated else after

    return run, n_steps
