"""What the compiled classic-control environments share."""

from __future__ import annotations

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

from gq_agent import CompiledEnv, Dynamics


class ClassicControl(CompiledEnv):
    """The spaces and the pictures are those of Gymnasium's environment; the physics is compiled."""

    stock_id: ClassVar[str]
    dynamics: ClassVar[Dynamics]
    state_size: ClassVar[int]

    def __init__(self, render_mode: str | None = None) -> None:
        make_stock: Any = gym.envs.registration.load_env_creator(str(gym.spec(self.stock_id).entry_point))
        self._stock = stock = make_stock(render_mode=render_mode)
        super().__init__(self.dynamics, stock.observation_space, int(stock.action_space.n), np.zeros(self.state_size))
        self.render_mode = render_mode

    def render(self) -> Any:
        self._stock.state = self.state
        return self._stock.render() if self.render_mode else None

    def close(self) -> None:
        self._stock.close()
