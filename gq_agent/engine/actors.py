"""Python's side of the kernels: it lays out their workspace, fills their inbox and explains their faults."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable

import numpy as np

from gq_agent.compiler.jit import Kernel
from gq_agent.compiler.references import Packed
from gq_agent.engine import workspace as layout
from gq_agent.engine.revisiting import STRETCH
from gq_agent.engine.state import AgentState
from gq_agent.engine.traces import capacity
from gq_agent.engine.weights import norm
from gq_agent.engine.workspace import PolicyKind, Spec, Workspace
from gq_agent.features.linear import LinearQ
from gq_agent.policies import Explorer, Policy
from gq_agent.policies.choice import AnyPolicy
from gq_agent.schedules import NEVER
from gq_agent.spaces.masks import as_masks
from gq_agent.support import checks, limits
from gq_agent.support.aliases import Observation
from gq_agent.support.errors import DivergenceError

_SAMPLE_ENTRIES = 2**15  # transitions × active features kept for the `estimate/` tags
_REPLAYED_TRANSITIONS = 2**17
_LARGEST = 1e100


def _kind(policy: AnyPolicy) -> PolicyKind:
    return type(policy) if isinstance(policy, Policy) else layout.SUPPLIED if callable(policy) else layout.TABLE


def _spec(state: AgentState, linear: LinearQ, masks_supplied: bool, logged: bool) -> Spec:
    settings = state.settings
    rule = state.settings.rule
    behavior = state.settings.behavior_policy
    replayed = bool(settings.replay) and not logged
    traced = settings.trace_decay > 0 and not replayed
    kinds = _kind(settings.target_policy), layout.SUPPLIED if logged and not rule.state_values else _kind(behavior)
    return Spec(
        linear.layout,
        linear.heads,
        rule,
        tuple(not value and not settings.guarded for value in settings.constants.values()),
        settings.lazy,
        *kinds,
        traced=traced,
        masks_supplied=masks_supplied,
        masks_by_state=settings.allowed is not None,
        bounded=not settings.textbook,
        guarded=settings.guarded,
        own_steps=settings.own_steps,
        divides_by_norm=settings.divides_by_norm,
        centered=settings.centering and not logged,
        projected=settings.radius is not None,
        sampled=True,
        surveyed=state.survey is not None and not logged,
        replayed=replayed,
        uncut=replayed
        and linear.encoder.finds_objects
        and isinstance(behavior, Explorer)
        and isinstance(settings.target_policy, Policy),
        kept_type="u1" if linear.reader.fits_bytes and layout.SUPPLIED not in kinds else "f8",
    )


def _fixed_tables(state: AgentState, linear: LinearQ) -> np.ndarray:
    settings = state.settings
    given = settings.behavior_policy, settings.target_policy, settings.allowed
    tables = [table if isinstance(table, np.ndarray) else np.zeros((1, state.actions.count)) for table in given]
    fixed = np.stack(np.broadcast_arrays(*tables), axis=1).astype(float, order="C")
    if len(fixed) not in (1, linear.reader.n_states):
        raise ValueError("A policy with a row for each state needs observations that are those states")
    return fixed


def _buffer(state: AgentState, spec: Spec, n_actors: int) -> np.ndarray:
    """The state's own, which outlives a loop, unless its rows are of another form."""
    kind = spec.transition_type
    size = int(state.settings.constants["batch_size"]) if spec.rule.revisit else 0
    if spec.replayed:
        size = max(min(_REPLAYED_TRANSITIONS, limits.BUFFER_BYTES // kind.itemsize), STRETCH * n_actors)
    if not size:
        return np.zeros(0, kind)
    if state.buffer is None or (state.buffer.dtype, len(state.buffer)) != (kind, size):
        state.buffer = np.zeros(size, kind)
        state.weights.rings["buffered"] = 0 if spec.replayed else state.weights.clock["updates"]
    return state.buffer


class Actors:
    """One actor for each environment that updates an agent's weights. `logged` actors supply b(·|s′) themselves.

    `linear` stands in for the agent's own features where it gives the same ones from other observations.
    """

    def __init__(
        self, state: AgentState, n_actors: int, masked: bool, logged: bool = False, linear: LinearQ | None = None
    ) -> None:
        self.state = state
        self.weights = state.weights
        self.logged = logged
        self._own_linear = linear
        linear, settings = self.linear, state.settings
        self.spec = spec = _spec(state, linear, masked, logged)
        self.row = row = spec.row
        supplied = (
            (settings.behavior_policy, "behavior_policy", slice(row.behavior_start, row.target_start)),
            (settings.target_policy, "target_policy", slice(row.target_start, row.width)),
        )
        self._functions = [each for each in supplied if callable(each[0])]

        actors = np.zeros(n_actors, layout.ACTOR)
        actors["visit"], actors["visit_sum"] = 2 * np.arange(n_actors), 4 * np.arange(n_actors) + 1
        n_active = linear.layout.n_active * len(linear.heads)
        self.sample_size = min(max(_SAMPLE_ENTRIES // n_active, 256), 8192)
        decay = 1.0 if settings.rule.has_own_trace() else settings.gamma * settings.trace_decay
        room = capacity(linear.encoder.n_weights, n_active, decay, n_actors)
        self.weights.rings["sample_from"] = NEVER
        self.weights.make_room(spec.tracks_usage, spec.explores)
        self.workspace = Workspace(
            self.weights.status_array,
            self.weights.stored,
            self.weights.usage,
            self.weights.novelty,
            linear.encoder.tables,
            _fixed_tables(state, linear),
            actors,
            np.zeros(2 * n_actors + 2, spec.visit_type),
            np.zeros((n_actors, room if spec.keeps_trace else 0), layout.TRACE),  # zeros cost only what is written
            np.zeros((n_actors, room if spec.keeps_trace else 0), np.uint32),
            np.zeros((2 * n_actors, row.width)),
            np.zeros(1, spec.transition_type),
            state.survey.rows if state.survey else np.zeros((1, row.n_values)),
            _buffer(state, spec, n_actors),
        )
        self.inbox = self.workspace.inbox
        # The shape of an observation that, copied as it is, makes the whole row.
        self.plain_shape = linear.reader.plain_shape if row.width == row.n_values else None
        self._bound: dict[Callable[..., Kernel], Callable[..., int]] = {}

    @property
    def linear(self) -> LinearQ:
        return self._own_linear or self.state.linear

    def bind(
        self, factory: Callable[..., Kernel], constants: tuple[Hashable, ...], *example: object
    ) -> Callable[..., int]:
        """The kernel for this spec and further `constants`, with this workspace as its first argument.

        `example` gives the types of the other arguments. Bind again after each knot: the bounds may have moved.
        """
        if (tables := self.linear.encoder.tables) is not self.workspace.tables:
            self._change(tables=tables)
            self.workspace.actors["trace_scale"] = 0.0
        if factory not in self._bound:
            packed = Packed(self.workspace)
            self._bound[factory] = functools.partial(factory(self.spec, *constants).entry(packed, *example), packed)
        return self._bound[factory]

    def _change(self, **parts: object) -> None:
        self.workspace = self.workspace._replace(**parts)  # type: ignore[arg-type]
        self._bound.clear()

    def deliver(self, slot: int, observation: Observation, mask: object = None, terminal: bool = False) -> None:
        """Put one observation's row in the inbox. That of a terminal step may be missing."""
        form, row = self.row, self.inbox[slot]
        row[: form.n_values] = np.nan if terminal and observation is None else self.linear.reader.row(observation)
        if form.masked:
            row[form.n_values : form.behavior_start] = 1 if mask is None else as_masks(mask, (form.n_actions,))
        for function, name, place in () if terminal else self._functions:
            row[place] = checks.distribution(f"{name}(observation)", function(observation), (form.n_actions,))  # type: ignore[operator]

    def check_first_observation(self) -> None:
        """Default features take a grid's values for categories, which a photograph's are not."""
        if self.linear.encoder.wide and "features" in self.state.defaulted and not self.weights.clock["updates"]:
            self.linear.reader.refuse_photograph(self.inbox[0])

    def choices(self) -> np.ndarray:
        """What the first actor last chose, as (1, heads)."""
        return self.workspace.visits["action"][self.workspace.actors["visit"][:1]]

    def begin_episodes(self) -> None:
        for field in ("trace_scale", "carried", "committed", "held_until", "episode_return", "episode_length"):
            self.workspace.actors[field] = 0

    def episode(self) -> dict[str, np.ndarray]:
        """The first actor's trace and totals."""
        actor = self.workspace.actors[0]
        live = self.workspace.traces[0, : actor["trace_size"]]
        return {
            "trace_index": live["index"].copy(),
            "trace_value": live["value"].copy(),
            "trace_share": live["share"].copy(),
            "totals": np.array(
                [actor["trace_scale"], actor["episode_return"], actor["episode_length"], actor["carried"]]
            ),
            "committed": self.choices()[: actor["committed"]],
        }

    def resume_episode(self, saved: dict[str, np.ndarray]) -> None:
        actor, trace = self.workspace.actors[0], self.workspace.traces[0]
        scale, total, length, actor["carried"] = checks.finite_array(
            "The saved episode", saved["totals"], (4,), _LARGEST
        )
        actor["episode_return"] = total
        actor["episode_length"] = checks.count("The saved episode's length", length, 0)
        if saved["committed"].size:
            choices = [
                checks.count("The saved action", each, 0, self.row.n_actions - 1) for each in saved["committed"].flat
            ]
            self.workspace.visits["action"][actor["visit"]], actor["committed"] = choices, 1
        if self.spec.keeps_trace:
            indices = saved["trace_index"].astype(np.int64).ravel()
            if len(np.intersect1d(indices, np.arange(len(self.weights.theta)))) != len(indices):
                raise ValueError("The saved trace is damaged")
            values = checks.finite_array("The saved trace", saved["trace_value"], indices.shape, _LARGEST)
            trace["index"][: len(indices)], trace["value"][: len(indices)] = indices, values
            trace["share"][: len(indices)] = checks.finite_array(
                "The saved trace", saved["trace_share"], indices.shape, 1
            )
            self.workspace.trace_places[0, indices] = np.arange(len(indices))
            actor["trace_size"] = len(indices)
            actor["trace_scale"] = checks.number("The saved trace's scale", scale, high=8)

    def keep_sample(self) -> None:
        """Make room for recent transitions. `sample_from` in the status says when they are kept."""
        if len(self.workspace.sample) != self.sample_size:
            self._change(sample=np.zeros(self.sample_size, self.spec.transition_type))
        self.weights.rings["sampled"], self.weights.rings["sample_from"] = 0, NEVER

    def error(self, fault: int) -> Exception:
        status = self.weights.status
        step = self.weights.steps + 1
        settings = self.state.settings
        if fault == layout.BAD_OBSERVATION:
            return self.linear.reader.invalid(self.workspace.visits[status["fault_visit"]]["row"][: self.row.n_values])
        if fault == layout.BAD_REWARD:
            return ValueError(
                f"The reward at step {step:,} is {status['fault_reward']}: it must be finite, and below 1e60"
            )
        if fault == layout.NO_ACTION:
            return ValueError(f"At step {step:,} the action mask allows no action that the behaviour policy takes")
        self.weights.guard["diverged_at"] = self.weights.clock["updates"]
        advice = "Lower " + " or ".join(f"{name} (now {self.state.rate(name):.3g})" for name in settings.rates)
        if "omega" in settings.rule.vectors:
            advice += ", or scale the features to norm 1"
        else:
            advice += (
                f"; if {settings.rule.title} diverges at any step size, use a gradient rule such as Greedy-GQ or TDC"
            )
        if settings.trace_decay:
            advice += "; a lower trace_decay helps too"
        return DivergenceError(
            f"The weights diverged at step {step:,}, with ‖θ‖ = {norm(self.weights.theta):.3g}. {advice}. "
            "The last finite weights are kept.",
            step,
        )
