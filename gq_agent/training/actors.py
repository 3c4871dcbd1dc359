"""Python's side of the kernels: it lays out their workspace, fills their inbox and explains their faults."""

import functools
from collections.abc import Callable, Hashable

import numpy as np

from gq_agent.compiler.jit import Kernel
from gq_agent.compiler.references import Packed
from gq_agent.engine.outputs import Measuring
from gq_agent.engine.question import SUPPLIED, TABLE, Context, ContextSpec, PolicyKind, QuestionSpec, RowFormat
from gq_agent.engine.traces import capacity
from gq_agent.features.basis import Basis
from gq_agent.loops.replay import STRETCH
from gq_agent.loops.workspace import ACTOR, BAD_OBSERVATION, BAD_REWARD, NO_ACTION, Spec, Workspace
from gq_agent.policies import EpsilonGreedy, Explorer, HeldEpsilonGreedy, Policy
from gq_agent.policies.choice import AnyPolicy
from gq_agent.schedules import NEVER
from gq_agent.settings import Settings
from gq_agent.support import checks, limits
from gq_agent.support.aliases import Observation
from gq_agent.training.network_trainer import NetworkTrainer
from gq_agent.training.state import AgentState
from gq_agent.training.trouble import overflow

_SAMPLE_ENTRIES = 2**15  # transitions × active features kept for the `estimate/` tags
_REPLAYED_TRANSITIONS = 2**17
_NETWORK_TRANSITIONS = 2**20  # it forgets what it is not shown again
_LARGEST = 1e100


def _kind(policy: AnyPolicy) -> PolicyKind:
    if isinstance(policy, Policy):
        return EpsilonGreedy if type(policy) in (Explorer, HeldEpsilonGreedy) else type(policy)
    return SUPPLIED if callable(policy) else TABLE


def _spec(settings: Settings, basis: Basis, masks_supplied: bool, logged: bool) -> Spec:
    target, behavior = _kind(settings.target_policy), SUPPLIED if logged else _kind(settings.behavior_policy)
    layout, masks_by_state = basis.layout, settings.allowed is not None
    row = RowFormat(
        layout.width, layout.n_actions, masks_supplied or masks_by_state, behavior == SUPPLIED, target == SUPPLIED
    )
    task = QuestionSpec(
        ContextSpec(layout, basis.heads, row, behavior),
        settings.rule,
        target,
        traced=settings.trace_decay > 0 and not settings.replay,
        replayed=settings.replay > 0,
    )
    kept_type = "u1" if basis.reader.fits_bytes and SUPPLIED not in (target, behavior) else "f8"
    if settings.network:
        task = task._replace(rule=Measuring, may_project=False)
    return Spec(task, masks_supplied, masks_by_state, kept_type, feeds_network=settings.network)


def _fixed_tables(settings: Settings, basis: Basis) -> np.ndarray:
    given = settings.behavior_policy, settings.target_policy, settings.allowed
    tables = [table if isinstance(table, np.ndarray) else np.zeros((1, basis.layout.n_actions)) for table in given]
    fixed = np.stack(np.broadcast_arrays(*tables), axis=1).astype(float, order="C")
    if len(fixed) not in (1, basis.reader.n_states):
        raise ValueError("A policy with a row for each state needs observations that are those states")
    return fixed


def _buffer_size(settings: Settings, spec: Spec, n_actors: int) -> int:
    if not spec.task.replayed:
        return int(settings.constants["batch_size"]) if spec.task.rule.revisit else 0
    wanted = _NETWORK_TRANSITIONS if spec.feeds_network else _REPLAYED_TRANSITIONS
    return max(min(wanted, limits.BUFFER_BYTES // spec.kept_transition_type.itemsize), STRETCH * n_actors)


class Actors:
    """One actor for each environment that updates an agent's weights. `logged` actors supply b(·|s′) themselves.

    `basis` stands in for the agent's own features where it gives the same ones from other observations.
    """

    def __init__(
        self, state: AgentState, n_actors: int, masked: bool, logged: bool = False, basis: Basis | None = None
    ) -> None:
        self.state, self.learning = state, state.learning
        self.values = state.values
        self.logged = logged
        self._own_basis = basis
        settings = state.settings.for_logged_data() if logged else state.settings
        self.learning.configure(settings)
        self.learning.status["settings"]["records_observations"] = bool(self.learning.tracker) and not logged
        self.learning.status["settings"]["explores"] = settings.explores and not logged
        self.learning.rings["sample_from"] = NEVER
        self.spec = _spec(settings, self.basis, masked, logged)
        self.row = row = self.spec.context.row
        supplied = (
            (settings.behavior_policy, "behavior_policy", slice(row.behavior_start, row.target_start)),
            (settings.target_policy, "target_policy", slice(row.target_start, row.width)),
        )
        self._functions = [(policy, name, place) for policy, name, place in supplied if callable(policy)]
        self._n_active = self.basis.layout.n_active * len(self.basis.heads)
        self.sample_size = min(max(_SAMPLE_ENTRIES // self._n_active, 256), 8192)
        self.workspace = self._new_workspace(settings, n_actors)
        self.inbox = self.workspace.inbox
        self._visits_of_actors = self.workspace.actors["visit"]
        self._choices_of_visits = self.workspace.context.visits["action"]
        self._buffer_size = _buffer_size(settings, self.spec, n_actors)
        # The shape of an observation that, copied as it is, makes the whole row.
        self.plain_shape = self.basis.reader.plain_shape if row.width == row.n_values else None
        self._bound: dict[tuple[Callable[..., Kernel], Spec | None], Callable[..., int]] = {}

    def _new_workspace(self, settings: Settings, n_actors: int) -> Workspace:
        learning, spec, encoder = self.learning, self.spec, self.basis.encoder
        actors = np.zeros(n_actors, ACTOR)
        actors["visit"] = 2 * np.arange(n_actors)
        actors["visit_sum"] = 4 * np.arange(n_actors) + 1
        decay = 1.0 if settings.rule.has_own_trace() else settings.gamma * settings.trace_decay
        trace_capacity = capacity(encoder.n_weights, self._n_active, decay, n_actors) if spec.task.keeps_trace else 0
        visits = np.zeros(2 * n_actors + 2, spec.visit_type)
        return Workspace(
            status=learning.status,
            context=Context(learning.clock, encoder.tables, visits, _fixed_tables(settings, self.basis)),
            task=learning.task.question(n_actors, trace_capacity),
            explorer=learning.explorer.question(n_actors),
            actors=actors,
            inbox=np.zeros((2 * n_actors, self.row.width)),
            sample=np.zeros(1, spec.kept_transition_type),
            observations=learning.tracker.rows if learning.tracker else np.zeros((1, self.row.n_values)),
            buffer=np.zeros(0, spec.kept_transition_type),
        )

    def claim_buffer(self) -> bool:
        """Call this before learning. True if the workspace has changed, so that kernels must be bound again.

        The buffer is the state's own, and outlives a loop. But a loop whose rows have another form starts a new one.
        """
        learning, size = self.learning, self._buffer_size
        if not size or self.workspace.buffer is learning.buffer:
            return False
        kind, rule = self.spec.kept_transition_type, learning.settings.rule
        if learning.buffer is None or (learning.buffer.dtype, len(learning.buffer)) != (kind, size):
            learning.buffer, learning.trainer = np.zeros(size, kind), None
            learning.rings["buffered"] = learning.task.updates if rule.revisit else 0
        self._change(buffer=learning.buffer)
        self.workspace.actors["buffered"] = 0
        if self.spec.feeds_network and not learning.trainer:
            spec = self.spec.task._replace(rule=rule)
            learning.trainer = NetworkTrainer(
                self.basis.encoder, learning.task, learning.explorer, spec, self.workspace
            )
        return True

    @property
    def basis(self) -> Basis:
        return self._own_basis or self.learning.basis

    def bind(
        self,
        factory: Callable[..., Kernel],
        constants: tuple[Hashable, ...],
        *example: object,
        spec: Spec | None = None,
    ) -> Callable[..., int]:
        """The kernel for this or a leaner `spec` and further `constants`, with this workspace as its first argument.

        `example` gives the types of the other arguments. Bind again after each review: the bounds may have moved.
        """
        if (tables := self.basis.encoder.tables) is not self.workspace.context.tables:
            self._change(context=self.workspace.context._replace(tables=tables))
            self.workspace.task.memories["trace_scale"] = 0.0
        if (factory, spec) not in self._bound:
            packed = Packed(self.workspace)
            entry = factory(spec or self.spec, *constants).entry(packed, *example)
            self._bound[factory, spec] = functools.partial(entry, packed)
        return self._bound[factory, spec]

    def _change(self, **parts: object) -> None:
        self.workspace = self.workspace._replace(**parts)  # type: ignore[arg-type]
        self._bound.clear()

    def deliver(self, slot: int, observation: Observation, mask: object = None, terminal: bool = False) -> None:
        """Put one observation's row in the inbox. That of a terminal step may be missing."""
        form, row = self.row, self.inbox[slot]
        row[: form.n_values] = np.nan if terminal and observation is None else self.basis.reader.row(observation)
        if form.masked:
            row[form.n_values : form.behavior_start] = 1 if mask is None else self.state.actions.masks(mask, 1)[0]
        if not terminal:
            for function, name, place in self._functions:
                row[place] = checks.distribution(f"{name}(observation)", function(observation), (form.n_actions,))

    def check_first_observation(self) -> None:
        """Default features take a grid's values for categories, which a photograph's are not."""
        if self.basis.encoder.wide and self.state.settings.choose_features and not self.learning.task.updates:
            self.basis.reader.refuse_photograph(self.inbox[0])

    def choices(self) -> np.ndarray:
        """What the first actor last chose, as (1, heads)."""
        visit = self._visits_of_actors.item(0)
        return self._choices_of_visits[visit : visit + 1].copy()

    def begin_episodes(self) -> None:
        self.workspace.task.memories[:] = 0
        for field in ("committed", "held_until", "episode_return", "episode_length"):
            self.workspace.actors[field] = 0

    def episode(self) -> dict[str, np.ndarray]:
        """The first actor's trace and totals."""
        actor, memory = self.workspace.actors[0], self.workspace.task.memories[0]
        live = self.workspace.task.traces[0, : memory["trace_size"]]
        totals = memory["trace_scale"], actor["episode_return"], actor["episode_length"], memory["carried"]
        trace = {f"trace_{name}": live[name].copy() for name in live.dtype.names or ()}
        return trace | {"totals": np.array(totals), "committed": self.choices()[: actor["committed"]]}

    def resume_episode(self, saved: dict[str, np.ndarray]) -> None:
        task, actor = self.workspace.task, self.workspace.actors[0]
        scale, total, length, carried = checks.finite_array("The saved episode", saved["totals"], (4,), _LARGEST)
        task.memories["carried"][0] = carried
        actor["episode_return"] = total
        actor["episode_length"] = checks.count("The saved episode's length", length, 0)
        if saved["committed"].size:
            last = self.row.n_actions - 1
            choices = [checks.count("The saved action", each, 0, last) for each in saved["committed"].flat]
            self.workspace.context.visits["action"][actor["visit"]] = choices
            actor["committed"] = 1
        if self.spec.task.keeps_trace:
            indices = saved["trace_index"].astype(np.int64).ravel()
            if len(np.intersect1d(indices, np.arange(task.vectors.shape[1]))) != len(indices):
                raise ValueError("The saved trace is damaged")
            live = task.traces[0, : len(indices)]
            live["index"] = indices
            live["value"] = checks.finite_array("The saved trace", saved["trace_value"], indices.shape, _LARGEST)
            live["share"] = checks.finite_array("The saved trace", saved["trace_share"], indices.shape, 1)
            task.trace_places[0, indices] = np.arange(len(indices))
            task.memories["trace_size"][0] = len(indices)
            task.memories["trace_scale"][0] = checks.number("The saved trace's scale", scale, high=8)

    def keep_sample(self) -> None:
        """Make room for recent transitions. `sample_from` in the status says when they are kept."""
        if len(self.workspace.sample) != self.sample_size:
            self._change(sample=np.zeros(self.sample_size, self.spec.kept_transition_type))
        self.learning.rings["sampled"] = 0
        self.learning.rings["sample_from"] = NEVER

    def error(self, fault: int) -> Exception:
        details, step = self.learning.status["fault"], self.learning.steps + 1
        if fault == BAD_OBSERVATION:
            return self.basis.reader.invalid(
                self.workspace.context.visits[details["visit"]]["row"][: self.row.n_values]
            )
        if fault == BAD_REWARD:
            return ValueError(f"The reward at step {step:,} is {details['reward']}: it must be finite, and below 1e60")
        if fault == NO_ACTION:
            return ValueError(f"At step {step:,} the action mask allows no action that the behaviour policy takes")
        self.learning.task.guard["diverged_at"] = self.learning.task.updates
        return overflow(self.learning, step)
