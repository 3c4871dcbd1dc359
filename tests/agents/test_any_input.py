"""Whatever comes in ends in a result or a clear error: never a crash, or a weight that is not finite.

Each test also has examples that are valid, and those must succeed. `test_valid_input.py` checks the values.
"""

import contextlib
import functools
import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, logged
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from gq_agent import Agent, DivergenceError, FiniteMDP, GreedyGQAgent, Objective, Tiles, Transitions, make_env

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:Learning online")
NAMES = ["MDP3", "gq/MountainCar-v0", "FrozenLake-v1", "Blackjack-v1"]
ENVS = st.sampled_from(NAMES)
NUMBERS = st.one_of(st.integers(-3, 6), st.integers(), st.floats(), st.booleans(), st.just(10**400))
PLAIN = st.recursive(
    NUMBERS | st.none() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=6,
)
ARRAYS = arrays.arrays(
    st.sampled_from(["f8", "f4", ">f8", "i8", "u1", "?", "c16", "U2"]),
    arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=4),
)
ANYTHING = st.one_of(PLAIN, ARRAYS, ARRAYS.map(np.transpose), st.lists(NUMBERS, max_size=4).map(tuple))
NOT_KNOWN_VALID = st.just(False)


def clear_errors(valid):
    return contextlib.nullcontext() if valid else contextlib.suppress(ValueError, TypeError, DivergenceError)


def sound(agent):
    return np.isfinite(agent.theta).all() and np.isfinite(agent.omega).all()


@given(ENVS, ANYTHING, st.none() | ANYTHING, st.booleans(), NOT_KNOWN_VALID)
@example("MDP3", 3, [0, 1], False, True)
@example("Blackjack-v1", (20, 4, 0), None, True, True)
def test_predict(name, observation, mask, deterministic, valid):
    agent = GreedyGQAgent(name)
    with clear_errors(valid):
        assert np.isin(
            agent.predict(observation, deterministic=deterministic, action_masks=mask)[0], range(agent.action_space.n)
        ).all()
    with clear_errors(valid):
        assert np.isfinite(agent.q_values(observation)).all()
    with clear_errors(valid):
        assert agent.act(observation, mask) in agent.action_space


@given(ENVS, st.integers(0, 7), ANYTHING, NOT_KNOWN_VALID)
@example("MDP3", 2, np.float32(-3), True)
@example("gq/MountainCar-v0", 3, [0.1, 0], True)
def test_update(name, position, value, valid):
    agent = GreedyGQAgent(name)
    observation = agent.env.reset(seed=0)[0]
    step = [observation, 0, 1.0, observation, False, False, None, None]
    step[position] = value
    with clear_errors(valid):
        agent.update(*step)
    assert sound(agent)


@given(
    st.sampled_from(
        [
            "features",
            "target_policy",
            "behavior_policy",
            "gamma",
            "alpha",
            "beta",
            "trace_decay",
            "regularization",
            "theta0",
            "omega0",
            "seed",
            "action_masks",
        ]
    ),
    ANYTHING,
    NOT_KNOWN_VALID,
)
@example("gamma", 1, True)
@example("theta0", [1, 2], True)
def test_settings(name, value, valid):
    with clear_errors(valid):
        assert sound(GreedyGQAgent("MDP3", **{name: value}).learn(20))


@given(st.sampled_from(["n_tiles", "low", "high"]), ANYTHING, NOT_KNOWN_VALID)
@example("n_tiles", [3, 5], True)
@example("low", -2, True)
def test_tiles(name, value, valid):
    with clear_errors(valid):
        assert sound(GreedyGQAgent("gq/MountainCar-v0", Tiles(**{name: value})).learn(20))


@given(st.integers(0, 5), ANYTHING, NOT_KNOWN_VALID)
@example(2, np.array([3, 4], "u1"), True)
def test_logged_data(position, value, valid):
    columns = [[0, 1], [0, 1], [1.0, 0.0], [1, 2], [0, 0], [0, 1]]
    columns[position] = value
    agent = GreedyGQAgent("MDP3")
    with clear_errors(valid):
        agent.learn_offline(Transitions(*columns), 2)
    assert sound(agent)


@given(st.integers(0, 3), ANYTHING, NOT_KNOWN_VALID)
@example(2, [0.25, 0.75], True)
def test_models_and_objectives(position, value, valid):
    arguments = [np.full((2, 2, 2), 0.5), np.ones((2, 2)), None, ()]
    arguments[position] = value
    with clear_errors(valid):
        assert sound(GreedyGQAgent(FiniteMDP(*arguments)).learn(20))
    with clear_errors(valid):
        assert Objective(make_env("MDP3").unwrapped.mdp).value(value) >= 0


@given(st.sampled_from(["MDP3", "gq/Acrobot-v1"]), ANYTHING, NOT_KNOWN_VALID)
@example("MDP3", 1, True)
def test_environments(name, value, valid):
    env = make_env(name).unwrapped
    env.reset(seed=0)
    with clear_errors(valid):
        assert env.step(value)[0] in env.observation_space
    with clear_errors(valid):
        env.state = value
    assert name != "MDP3" or env.step(0)[0] in env.observation_space


@functools.cache
def saved(name):
    agent = GreedyGQAgent(name, seed=0)
    agent.learn_offline(logged(name, 50), 1) if name == "FrozenLake-v1" else agent.learn(50)
    agent.save(file := io.BytesIO())
    return file.getvalue()


def use(data, name):
    with contextlib.suppress(ValueError):
        agent = Agent.load(io.BytesIO(data), name)
        assert agent.predict(agent.env.reset(seed=0)[0])[0] in agent.action_space
        with contextlib.suppress(DivergenceError):
            agent.learn(20, reset_num_timesteps=False)
        assert sound(agent)
        return agent
    return None


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.quick_cases(0, 1)
def test_an_undamaged_model_is_used(name):
    assert use(saved(name), name).num_timesteps == 70


@given(ENVS, st.data())
def test_a_model_with_damaged_bytes_is_refused_or_intact(name, data):
    damaged = bytearray(saved(name))
    place = data.draw(st.integers(0, len(damaged) - 1))
    damaged[place:] = (
        b""
        if data.draw(st.booleans())
        else bytes([damaged[place] ^ data.draw(st.integers(1, 255))]) + damaged[place + 1 :]
    )
    agent = use(damaged, name)
    assert agent is None or (agent.theta == use(saved(name), name).theta).all()


@given(ENVS, st.data())
def test_a_model_with_a_wrong_entry(name, data):
    with zipfile.ZipFile(io.BytesIO(saved(name))) as archive:
        members = {each: archive.read(each) for each in archive.namelist()}
    if data.draw(st.booleans()):
        member = data.draw(st.sampled_from(sorted(members.keys() - {"model.json"})))
        like = np.load(io.BytesIO(members[member]))
        np.save(replaced := io.BytesIO(), data.draw(ARRAYS | arrays.arrays(like.dtype, like.shape)))
        members[member] = replaced.getvalue()
    else:
        document = table = json.loads(members["model.json"])
        while isinstance(table[key := data.draw(st.sampled_from(sorted(table)))], dict):
            table = table[key]
        table[key] = data.draw(PLAIN)
        members["model.json"] = json.dumps(document).encode()
    with zipfile.ZipFile(rebuilt := io.BytesIO(), "w") as archive:
        for each, content in members.items():
            archive.writestr(each, content)
    use(rebuilt.getvalue(), name)


@given(st.data())
def test_an_edited_mdp_file(data):
    original = (ROOT / "examples" / "theta_to_2theta.toml").read_text(encoding="utf-8").partition("to 0.")[2].split(" ")
    words = list(original)
    edits = st.sampled_from(
        ["", "[]", "{}", "[[]]", '"*"', "-1", "nan", "1e999", "true", "2020-01-01", '"1/0"', '"x"', "[1,2]", "9" * 30]
    ) | st.sampled_from(words)
    place = data.draw(
        st.sampled_from([number + 1 for number, word in enumerate(words) if word == "="])
        | st.integers(0, len(words) - 1)
    )
    tail = "," if words[place].endswith(",") else "\n" + words[place].partition("\n")[2] if "\n" in words[place] else ""
    words[place] = data.draw(st.just(words[place]) | edits.map(lambda edit: edit + tail))
    unchanged = words == original
    Path("edited.toml").write_text(" ".join(words), encoding="utf-8")
    with contextlib.nullcontext() if unchanged else contextlib.suppress(ValueError, DivergenceError):
        assert sound(GreedyGQAgent("edited.toml").learn(20))


def test_inputs_that_chance_rarely_finds():
    agent, huge = GreedyGQAgent("MDP3"), 10**400
    for attempt in (
        lambda: agent.predict(huge),
        lambda: agent.act(huge),
        lambda: agent.update(0, 0, huge, 0, False),
        lambda: Transitions([{"a": 1}, {}], [0, 0], [0, 0], [0, 0], [0, 0]),
    ):
        with pytest.raises((ValueError, TypeError)):
            attempt()
