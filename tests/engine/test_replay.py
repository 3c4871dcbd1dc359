import gymnasium as gym
import numpy as np
import pytest
from helpers import eight_states, play, state_of
from tasks import with_noise

from gq_agent import Agent, FiniteMDP, GreedyGQAgent, TileFeatures, make_env
from gq_agent.support import limits


def test_replay_learns_from_fewer_steps():
    scores = {
        replay: np.median(
            [
                play(
                    GreedyGQAgent("gq/MountainCar-v0", replay=replay, seed=seed).learn(10_000),
                    gym.make("MountainCar-v0"),
                    10,
                    0,
                ).returns.mean()
                for seed in range(5)
            ]
        )
        for replay in (0, 16)
    }
    assert scores[16] > scores[0] + 10


def test_replayed_returns_are_right_far_off_policy():
    agent = GreedyGQAgent(eight_states(), behavior_policy="uniform", gamma=0.9, trace_decay=0.8, replay=4, seed=0)
    values = agent.learn(100_000).q_values(np.arange(8)).max(axis=1)
    np.testing.assert_allclose(values, eight_states().optimal_values(0.9), rtol=0.02)


def test_it_is_on_by_default_only_for_wide_features_and_default_step_sizes():
    wide = with_noise("CartPole-v1", 4)
    agents = GreedyGQAgent(wide, "subsets"), GreedyGQAgent(wide, "subsets", alpha=0.1), GreedyGQAgent("CartPole-v1")
    assert [agent.settings["replay"] for agent in agents] == [2, 0, 0]


def test_the_buffer_is_bounded_and_not_saved():
    agent = GreedyGQAgent(with_noise("CartPole-v1", 400), seed=0).learn(200)
    assert 0 < state_of(agent).learning.buffer.nbytes <= limits.BUFFER_BYTES
    agent.save("model")
    loaded = GreedyGQAgent.load("model", agent.env)
    assert state_of(loaded).learning.buffer is None
    assert np.isfinite(loaded.learn(100, reset_num_timesteps=False).theta).all()


def test_an_on_policy_rule_refuses_it():
    with pytest.raises(ValueError, match="replay must be 0"):
        Agent("CartPole-v1", algorithm="sarsa", replay=1)


def test_learn_and_update_share_one_buffer_under_a_feature_wrapper():
    agent = GreedyGQAgent(TileFeatures(make_env("gq/MountainCar-v0")), replay=1, seed=0).learn(100)
    observation, _ = agent.env.reset()
    agent.update(observation, 0, -1.0, agent.env.step(0)[0], False)
    state = state_of(agent.learn(100, reset_num_timesteps=False))
    assert np.count_nonzero(state.learning.buffer["reward"]) == state.learning.rings["buffered"] == 201


@pytest.mark.parametrize("features", [None, "network"])
@pytest.mark.quick_cases(0)
def test_replay_gives_the_values_of_a_target_that_is_not_greedy(features):
    """The target takes the paid action with a chance of 3 / 4, and the behaviour nearly always does."""
    mdp = FiniteMDP(np.full((2, 2, 2), 0.5), np.array([[1.0, 0.0]] * 2))
    settings = {"target_policy": "epsilon-greedy:0.5", "behavior_policy": "epsilon-greedy:0.1", "replay": 8}
    agent = GreedyGQAgent(mdp, features, gamma=0.9, trace_decay=0.8, seed=0, **settings).learn(20_000)
    np.testing.assert_allclose(agent.q_values(0), [7.75, 6.75], atol=0.1)
