"""What the compiled classic-control environments share."""

from collections.abc import Callable
from typing import ClassVar

import gymnasium as gym
import numpy as np

from gq_agent import CompiledEnv, Dynamics


class ClassicControl(CompiledEnv):
    """The spaces and the pictures are those of Gymnasium's environment; the physics is compiled."""

    stock_id: ClassVar[str]
    dynamics: ClassVar[Dynamics]
    state_size: ClassVar[int]

    def __init__(self, render_mode: str | None = None) -> None:
        make_stock: Callable = gym.envs.registration.load_env_creator(str(gym.spec(self.stock_id).entry_point))
        self._stock = stock = make_stock(render_mode=render_mode)
        super().__init__(self.dynamics, stock.observation_space, int(stock.action_space.n), np.zeros(self.state_size))
        self.render_mode = render_mode

    def _constants(self) -> dict[str, float | str]:
        """Those of Gymnasium's physics, such as `gravity`. They can be read, but not set."""
        stock = vars(vars(self)["_stock"]) if "_stock" in vars(self) else {}
        return {name: v for name, v in stock.items() if isinstance(v, float | str) and name != "render_mode"}

    def __getattr__(self, name: str) -> float | str:
        if name not in self._constants():
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return self._constants()[name]

    def __setattr__(self, name: str, value: object) -> None:
        if name in self._constants():
            raise AttributeError(f"The compiled physics is fixed. To set {name}, use Gymnasium's {self.stock_id}.")
        super().__setattr__(name, value)

    def render(self) -> np.ndarray | None:
        self._stock.state = self.state
        return self._stock.render() if self.render_mode else None

    def close(self) -> None:
        self._stock.close()
