"""The access-control queue: Example 10.2 of Sutton and Barto (2018)."""

import math

import numpy as np

from gq_agent import FiniteMDP
from gq_agent.support import checks
from gq_envs.finite import FiniteMDPEnv

_PAYMENTS = 1.0, 2.0, 4.0, 8.0


class AccessControl(FiniteMDPEnv):
    """A customer of one of four priorities, all as likely, asks for a server. Accepting (action 1) pays 1, 2, 4 or 8,
    if a server is free. After each decision, each busy server comes free with probability `release`.

    The state is 4 × (free servers) + priority. The task never ends, and it brings γ = 1: average reward.
    `reward_shift` is added to every reward.
    """

    def __init__(
        self, servers: int = 10, release: float = 0.06, reward_shift: float = 0.0, render_mode: str | None = None
    ) -> None:
        servers = checks.count("servers", servers, high=500)
        release = checks.number("release", release, high=1)
        kinds = len(_PAYMENTS)
        transitions = np.zeros((servers + 1, kinds, 2, servers + 1, kinds))
        rewards = np.full((servers + 1, kinds, 2), float(reward_shift))
        rewards[1:, :, 1] += _PAYMENTS
        for free in range(servers + 1):
            for action in range(2):
                busy = min(servers - free + action, servers)
                for freed in range(busy + 1):
                    chance = math.comb(busy, freed) * release**freed * (1 - release) ** (busy - freed)
                    transitions[free, :, action, servers - busy + freed] = chance / kinds
        n_states = (servers + 1) * kinds
        mdp = FiniteMDP(
            transitions.reshape(n_states, 2, n_states),
            rewards.reshape(n_states, 2),
            (np.arange(n_states) // kinds == servers) / kinds,
            action_names=("reject", "accept"),
            defaults={"gamma": 1.0},
        )
        super().__init__(mdp, render_mode=render_mode)
