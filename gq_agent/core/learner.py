"""Python's side of the kernels: it lays out their memory, fills their inbox and explains their faults."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from gq_agent import checks
from gq_agent.core import memory as layout
from gq_agent.core.jit import Kernel
from gq_agent.core.memory import Memory, Spec
from gq_agent.core.readout import Readout
from gq_agent.core.traces import capacity
from gq_agent.core.weights import NEVER, Weights, norm
from gq_agent.errors import DivergenceError
from gq_agent.policies import Policy

if TYPE_CHECKING:
    from gq_agent.settings import Settings

_SAMPLE_ENTRIES = 2**15  # transitions × active features kept for the `estimate/` tags


def as_masks(masks: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = checks.floats("action_masks", masks)
    if array.shape not in (shape, shape[-1:], (1, *shape)):
        raise ValueError(f"action_masks must have shape {shape}, not {array.shape}")
    return np.broadcast_to(array.reshape(array.shape[-len(shape) :]) != 0, shape).copy()


class Learner:
    """Lanes of experience that update one set of weights. `logged` lanes supply b(·|s′) themselves."""

    def __init__(
        self, weights: Weights, settings: Settings, readout: Readout, n_lanes: int, masked: bool, logged: bool = False
    ) -> None:
        self.weights, self.settings, self.readout, self.reader = weights, settings, readout, readout.reader
        encoder, behavior = readout.encoder, settings.behavior_policy
        self.logged = logged
        self._function = behavior if callable(behavior) and not logged else None
        kind = (
            layout.SUPPLIED
            if logged or self._function
            else type(behavior)
            if isinstance(behavior, Policy)
            else layout.TABLE
        )
        self.spec = spec = Spec(
            encoder.layout,
            type(settings.target_policy),
            kind,
            weights.corrected,
            settings.trace_decay > 0,
            weights.corrected and settings.regularization > 0,
            masked,
        )
        table = behavior if isinstance(behavior, np.ndarray) and not logged else np.zeros((1, encoder.layout.n_actions))
        if len(table) not in (1, self.reader.n_states):
            raise ValueError("A behaviour policy with a row for each state needs observations that are those states")
        lanes = np.zeros(n_lanes, layout.LANE)
        lanes["visit"], lanes["visit_sum"] = 2 * np.arange(n_lanes), 4 * np.arange(n_lanes) + 1
        self.sample_size = min(max(_SAMPLE_ENTRIES // encoder.layout.n_active, 256), 8192)
        room = capacity(encoder.n_weights, encoder.layout.n_active, settings.gamma * settings.trace_decay, n_lanes)
        # Zeros take memory only where they are written, so a trace costs what it has touched.
        self.memory = Memory(
            weights.status_array,
            weights.theta,
            weights.stored_omega,
            encoder.tables,
            table,
            lanes,
            np.zeros(2 * n_lanes, layout.visit_type(encoder.layout, spec.row_width)),
            np.zeros((n_lanes, room if spec.traced else 0), layout.TRACE),
            np.zeros((2 * n_lanes, spec.row_width)),
            np.zeros((1, 2 * spec.row_width + 3)),
        )
        # Whether an observation, copied as it is, makes the whole row.
        self.plain_shape = self.reader.plain_shape if spec.row_width == encoder.layout.width else None
        self._bound: dict[Kernel, Callable[..., int]] = {}

    def bind(self, kernel: Kernel, *example: Any) -> Callable[..., int]:
        """`kernel` with this learner's memory as its first argument, and `example`'s types for the rest."""
        if kernel not in self._bound:
            self._bound[kernel] = functools.partial(kernel.entry(self.memory, *example), self.memory)
        return self._bound[kernel]

    def deliver(self, slot: int, observation: Any, mask: Any = None, terminal: bool = False) -> None:
        """Put one observation's row in the inbox."""
        spec, row, n_actions = self.spec, self.memory.inbox[slot], self.spec.layout.n_actions
        row[: spec.mask_start] = self.reader.row(observation)
        if spec.masked:
            row[spec.mask_start : spec.behavior_start] = 1 if mask is None else as_masks(mask, (n_actions,))
        if self._function and not terminal:
            chances = self._function(observation)
            row[spec.behavior_start :] = checks.distribution("behavior_policy(observation)", chances, (n_actions,))

    def begin_episodes(self) -> None:
        for field in ("trace_scale", "episode_return", "episode_length"):
            self.memory.lanes[field] = 0

    def episode(self) -> dict[str, np.ndarray]:
        """The first lane's trace and totals."""
        lane = self.memory.lanes[0]
        live = self.memory.traces[0, : lane["trace_size"]]
        totals = np.array([lane["trace_scale"], lane["episode_return"], lane["episode_length"]])
        return {"trace_index": live["index"].copy(), "trace_value": live["value"].copy(), "totals": totals}

    def resume_episode(self, saved: dict[str, np.ndarray]) -> None:
        lane, trace = self.memory.lanes[0], self.memory.traces[0]
        scale, total, length = checks.finite_array("The saved episode", saved["totals"], (3,), 1e100)
        lane["episode_return"], lane["episode_length"] = total, checks.count("The saved episode's length", length, 0)
        if self.spec.traced:
            indices = saved["trace_index"].astype(np.int64).ravel()
            if len(np.intersect1d(indices, np.arange(len(self.weights.theta)))) != len(indices):
                raise ValueError("The saved trace is damaged")
            trace["index"][: len(indices)], trace["slot"][indices] = indices, np.arange(len(indices))
            trace["value"][: len(indices)] = checks.finite_array(
                "The saved trace", saved["trace_value"], indices.shape, 1e100
            )
            lane["trace_size"], lane["trace_scale"] = (
                len(indices),
                checks.number("The saved trace's scale", scale, high=1),
            )

    def keep_sample(self) -> None:
        """Make room for recent transitions. `record_from` in the status says when they are kept."""
        if len(self.memory.recent) != self.sample_size:
            self.memory = self.memory._replace(recent=np.zeros((self.sample_size, self.memory.recent.shape[1])))
            self._bound.clear()
        self.weights.status["recorded"], self.weights.status["record_from"] = 0, NEVER

    def error(self, fault: int) -> Exception:
        status, step = self.weights.status, self.weights.steps + 1
        if fault == layout.BAD_OBSERVATION:
            return self.reader.invalid(self.memory.visits[status["fault_visit"]]["row"][: self.reader.width])
        if fault == layout.BAD_REWARD:
            return ValueError(
                f"The reward at step {step:,} is {status['fault_reward']}: it must be finite, and below 1e60"
            )
        if fault == layout.NO_ACTION:
            return ValueError(f"At step {step:,} the action mask allows no action that the behaviour policy takes")
        alpha, beta = self.weights.rate(layout.ALPHA), self.weights.rate(layout.BETA)
        advice = (
            f"Lower alpha (now {alpha:.3g}) or beta (now {beta:.3g}), or scale the features to norm 1"
            if self.weights.corrected
            else f"Lower alpha (now {alpha:.3g}); if Q-learning diverges at any step size, use Greedy-GQ"
        )
        advice += "; a lower trace_decay helps too" * bool(status["trace_decay"])
        return DivergenceError(
            f"The weights diverged at step {step:,}, with ‖θ‖ = {norm(self.weights.theta):.3g}. {advice}. "
            "The last finite weights are kept.",
            step,
        )
