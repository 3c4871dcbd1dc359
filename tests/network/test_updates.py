"""A network's update, against finite differences and against PyTorch."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import state_of
from scipy.interpolate import BSpline

from gq_agent import GreedyGQAgent, Network
from gq_agent.compiler.blas import on_one_thread
from gq_agent.loops.batches import batch_updates
from gq_agent.loops.drawing import BATCH

HIDDEN, LEVELS, BUMPS = (12, 8), 11, 6
GAMMA, LAMBDA = 0.9, 0.7


class Drift(gym.Env):
    observation_space, action_space = spaces.Box(-np.inf, np.inf, (3,), float), spaces.Box(-1, 1, (2,))

    def __init__(self, ending):
        self.ending = ending

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.normal(size=3)
        return self.position, {}

    def step(self, action):
        self.position = 0.8 * self.position + np.append(action, 0) + self.np_random.normal(size=3)
        ends, is_cut = self.np_random.random(2) < (self.ending, 0.1)
        return self.position, 3 - np.abs(self.position).sum(), bool(ends), bool(is_cut), {}


def mixing():
    """From the blocks (each head's bumps, then the shared one) to each head's levels."""
    bumps = BSpline.design_matrix(np.linspace(0, BUMPS - 2, LEVELS), np.arange(-2.0, BUMPS + 1), 2).toarray()
    return torch.tensor(np.hstack([np.kron(np.eye(2), bumps), np.full((2 * LEVELS, 1), 0.5**0.5)]))


def features(matrices, scaling, rows):
    z = (torch.tensor(rows) - torch.tensor(scaling[0])) * torch.tensor(scaling[1])
    units = z / (1 + z**2 / 4) ** 0.375
    for matrix in matrices:
        sums = units @ matrix[:-1] + matrix[-1]
        units = torch.nn.functional.layer_norm(sums, sums.shape[1:]).relu()
    return torch.cat([units, torch.ones(len(units), 1)], dim=1) / (HIDDEN[-1] + 1) ** 0.5


def values(phi, weights):
    return (phi @ weights.reshape(HIDDEN[-1] + 1, -1) @ mixing().T).reshape(-1, 2, LEVELS)


def taken(by_level, choices):
    return by_level.flatten(1).gather(1, torch.tensor(choices.astype(int))).mean(dim=1)


class Subject:
    """An agent that has learnt a little, and whose next updates a test makes one at a time."""

    def __init__(self, ending):
        self.agent = GreedyGQAgent(Drift(ending), Network(HIDDEN), gamma=GAMMA, trace_decay=LAMBDA, seed=0).learn(600)
        learning = state_of(self.agent).learning
        self.network, self.trainer, self.work = learning.basis.encoder.inner, learning.trainer, learning.trainer.work
        self.matrices = [torch.tensor(each, dtype=float, requires_grad=True) for each in self.network.matrices]
        self.theta, self.omega = (torch.tensor(each, requires_grad=True) for each in learning.task.stored)
        self.layer, self.batch, self.updates = self.work.task, self.work.batch, 0
        self.work.trunk.moments[:] = self.work.trunk.n_steps[:] = self.layer.moments[:] = 0
        self.layer.progress["batches"] = self.work.explorer.progress["batches"] = 0

    def update(self, alpha, beta, explores=False):
        """Returns the unit that the hidden layers' gradient is in, and the batch's transitions with their places."""
        unit = float(self.layer.progress["largest"] + self.layer.progress["spread"])
        self.layer.rates[:] = alpha, beta
        self.updates += 1
        kernel = batch_updates(self.trainer.spec, HIDDEN, 2 * BUMPS + 1, self.batch.buffer.dtype)
        with on_one_thread():
            assert kernel(self.trainer.packed, 600 - self.updates, 1, explores) == 0
        places = np.flatnonzero(self.batch.slots >= 0)
        return unit, self.batch.buffer[self.batch.slots[places]], places


def test_values_are_those_of_the_plain_network():
    subject, rows = Subject(0.1), np.random.default_rng(0).normal(0, 5, (50, 3))
    expected = values(features(subject.matrices, subject.network.scaling, rows), subject.theta)
    np.testing.assert_allclose(subject.agent.q_values(rows), expected.flatten(1).detach(), rtol=1e-5, atol=1e-5)


def test_gradients_agree_with_finite_differences():
    """Where every step ends its episode, the update descends the squared error."""
    subject = Subject(ending=1.0)
    unit, kept, _ = subject.update(0.0, 0.0)
    per_error = 1 / (float(subject.layer.progress["spread"]) * BATCH)

    def loss():
        q = taken(
            values(features(subject.matrices, subject.network.scaling, kept["row"].copy()), subject.theta),
            kept["action"],
        )
        return float(((torch.tensor(kept["reward"].copy()) - q) ** 2).sum()) / 2 * per_error

    def differences(weights):
        for index in range(weights.numel()):
            weights.view(-1)[index] += 1e-6
            above = loss()
            weights.view(-1)[index] -= 2e-6
            yield (above - loss()) / 2e-6
            weights.view(-1)[index] += 1e-6

    with torch.no_grad():
        hidden = [slope for matrix in subject.matrices for slope in differences(matrix)]
        last = list(differences(subject.theta))
    np.testing.assert_allclose(subject.work.trunk.gradient * unit, hidden, atol=1e-5)
    np.testing.assert_allclose(subject.layer.gradient[0].ravel() / (HIDDEN[-1] + 1) ** 0.5, last, atol=1e-6)


def lambda_returns(kept, places, next_values):
    """Each transition's target, and the share of it that is V(s′)."""
    targets, shares = [], []
    for number, transition in enumerate(kept):
        follows = number > 0 and places[number] == places[number - 1] + 1
        share = 1 - LAMBDA * (0.7 + 0.3 * kept["on_policy"][number - 1]) if follows else 1.0
        later = share * next_values[number] + (1 - share) * (targets[-1] if follows else 0.0)
        discount = 0.0 if transition["terminated"] else GAMMA
        targets.append(transition["reward"] + discount * later)
        shares.append(discount * share)
    return torch.tensor(targets), torch.tensor(shares)


def test_updates_agree_with_torch():
    subject, alpha, beta = Subject(ending=0.1), 0.05, 0.08
    groups = [{"params": each} for each in (subject.matrices, [subject.theta], [subject.omega])]
    optimizer, n_features = torch.optim.Adam(groups), HIDDEN[-1] + 1
    theirs = [*subject.matrices, subject.theta, subject.omega]
    starts = [each.detach().numpy().copy() for each in theirs]
    for _ in range(4):
        unit, kept, places = subject.update(alpha, beta)
        spread = float(subject.layer.progress["spread"])
        phi, next_phi = (
            features(subject.matrices, subject.network.scaling, kept[name].copy()) for name in ("row", "next_row")
        )
        q = taken(values(phi, subject.theta), kept["action"])
        next_value = values(next_phi, subject.theta).amax(dim=2).mean(dim=1)
        omega_phi = taken(values(phi.detach(), subject.omega), kept["action"])
        targets, shares = lambda_returns(kept, places, next_value.tolist())
        delta = (targets - q).detach()
        for_theta = -delta * q + shares * omega_phi.detach() * next_value
        for_omega = -(delta - 2 * omega_phi.detach()) * omega_phi  # with κ = 1
        optimizer.zero_grad()
        ((for_theta + for_omega).sum() / (spread * BATCH)).backward()
        for matrix in subject.matrices:
            matrix.grad /= unit
        in_values = spread * n_features**0.5
        for group, size in zip(optimizer.param_groups, (alpha, alpha * in_values, beta * in_values), strict=True):
            group["lr"] = size / HIDDEN[-1]
        optimizer.step()
    ours = [*subject.network.matrices, subject.agent.theta, subject.agent.omega]
    for found, expected, start in zip(ours, theirs, starts, strict=True):
        # Where a gradient is nearly 0, Adam magnifies its rounding.
        assert np.quantile(np.abs(found - expected.detach().numpy()), 0.95) < 0.005 * np.abs(found - start).mean()


@pytest.mark.parametrize("ending", [0.0, 0.3, 1.0])
def test_a_batch_follows_episodes_back_in_time(ending):
    subject = Subject(ending)
    _, kept, places = subject.update(0.0, 0.0)
    rows = subject.batch.context.visits["row"]
    np.testing.assert_array_equal(rows[places], kept["row"])
    np.testing.assert_array_equal(rows[places - 1], kept["next_row"])


def test_a_stretch_has_consecutive_transitions():
    subject = Subject(ending=0.0)
    subject.update(0.0, 0.0)
    for stretch in subject.batch.slots.reshape(-1, 16):
        steps_back = -np.diff(stretch[stretch >= 0])
        assert np.mean(steps_back == 1) > 0.9


@pytest.mark.parametrize("ending", [0.1, 1.0])
def test_the_explorers_rewards_have_a_mean_of_0_and_favour_what_is_far_out(ending):
    subject = Subject(ending)
    _, kept, places = subject.update(0.0, 0.0, explores=True)
    rewards = subject.work.explorer.rewards[places]
    assert rewards.mean() == pytest.approx(0, abs=1e-7)
    assert np.corrcoef(rewards, np.linalg.norm(kept["next_row"], axis=1))[0, 1] > 0.3
