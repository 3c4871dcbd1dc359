"""A cohort: many independent runs on one compiled environment, advanced together.

Its members differ in their seeds and in numbers such as step sizes, and have the same compiled code. Each ends
with the weights that `learn` would give it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gq_agent.compiler.abreast import has_wide_vectors
from gq_agent.engine import cohort_loops
from gq_agent.engine.cohort_loops import Arrays, Shared
from gq_agent.engine.state import AgentState, first_draws
from gq_agent.engine.weights import Weights
from gq_agent.engine.workspace import Spec
from gq_agent.environments.compiled import CompiledEnv
from gq_agent.environments.wrapping import Wrapping
from gq_agent.schedules import NEVER
from gq_agent.support.fingerprint import fingerprint
from gq_agent.training.driver import OnStep
from gq_agent.training.single_stream import SingleStream

_MOST_WEIGHTS = 2**13  # past this, a cohort's weights would crowd each other out of the processor's cache
# Vector lanes take seconds longer to compile, so they are for work that repays it. The results are the same.
_FEWEST_IN_LANES, _STEPS_WORTH_LANES = 4, 2**20


def suits_cohort(state: AgentState, wrapping: Wrapping) -> bool:
    """Whether a run needs nothing from Python but its schedules and centring."""
    settings = state.settings
    keeps_transitions = state.survey or settings.replay or settings.rule.revisit
    return wrapping.fusable and not keeps_transitions and state.linear.encoder.n_weights <= _MOST_WEIGHTS


class Recruits(NamedTuple):
    """Runs that differ only in their seeds."""

    stream: SingleStream  # fused; of a learner that has planned its run and not learnt yet
    seeds: Sequence[int]
    unused_state: np.ndarray  # the environment's before its first reset, which need not overwrite all of it

    @property
    def state(self) -> AgentState:
        return self.stream.actors.state

    @property
    def base(self) -> CompiledEnv:
        assert self.stream.wrapping.compiled
        return self.stream.wrapping.compiled

    @property
    def shared(self) -> Shared:
        workspace, time_limit = self.stream.actors.workspace, self.stream.wrapping.time_limit or NEVER
        return Shared(workspace.tables, workspace.fixed, self.base.simulation.parameters, time_limit)

    def kind(self) -> tuple[object, ...]:
        """Equal for recruits that can join one cohort."""
        actors = self.stream.actors
        sizes = actors.workspace.vectors.shape, actors.workspace.traces.shape, self.base.simulation.state.shape
        return actors.spec, self.base.simulator, sizes, fingerprint(self.shared)


def _spec_for(alone: Spec, n_runs: int, n_steps: int) -> Spec:
    spec, held = alone._replace(sampled=False), alone.layout.for_vector_lanes()
    worth_it = has_wide_vectors() and n_runs >= _FEWEST_IN_LANES and n_runs * n_steps >= _STEPS_WORTH_LANES
    branches_freely = spec.keeps_trace or spec.masked or spec.bounded or spec.tracks_usage or len(spec.heads) > 1
    return spec._replace(layout=held, in_lanes=True) if held and worth_it and not branches_freely else spec


class Cohort:
    """`status`, `vectors` and `faults` have a row for each run, and `places` says which rows are whose."""

    def __init__(self, groups: Sequence[Recruits], n_steps: int) -> None:
        first, ends = groups[0], np.cumsum([len(group.seeds) for group in groups]).tolist()
        self._groups = groups
        n_runs = ends[-1]
        workspace = first.stream.actors.workspace
        self.places = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]
        self.steps = self.knot = 0

        spec = _spec_for(first.stream.actors.spec, n_runs, n_steps)
        members = np.zeros(n_runs, cohort_loops.member_type(spec))
        self._worlds = np.zeros(n_runs, cohort_loops.world_type(first.base.simulation))
        members["actors"], self.status, self.faults = workspace.actors, members["status"][:, 0], members["fault"]
        self._arguments: tuple[object, ...] = members, self._worlds, first.shared
        if spec.in_lanes:
            self.vectors, loop = members["vectors"], cohort_loops.in_lanes
        else:
            parts = (getattr(workspace, name) for name in Arrays._fields)
            arrays = Arrays(*(np.zeros((n_runs, *part.shape), part.dtype) for part in parts))
            self.vectors, loop = arrays.vectors, cohort_loops.in_turn
            self._arguments += (arrays,)
        self._kernel = loop(spec, first.base.simulator, self._worlds.dtype)
        self._centered: list[tuple[int, Weights, AgentState]] = []
        for group, place in zip(groups, self.places, strict=True):
            self._enlist(group, place)

    def _enlist(self, group: Recruits, place: slice) -> None:
        state, base, worlds = group.state, group.base, self._worlds
        for name in self.status.dtype.names or ():
            if name != "episodes":  # none yet, and a member keeps only their sums
                self.status[name][place] = state.weights.status[name]
        self.vectors[place] = state.weights.stored
        self.status["clock"]["draws"][place] = [first_draws(seed)[0] for seed in group.seeds]
        states, rngs = worlds["state"], worlds["rng"]
        for number, seed in enumerate(group.seeds, place.start):
            base.simulation.state[...] = group.unused_state
            base.reset(seed=seed)
            states[number], rngs[number] = base.simulation.state, base.simulation.rng
            if state.settings.centering:
                weights = Weights(state.weights.names, self.vectors[number], self.status[number : number + 1])
                self._centered.append((number, weights, state))

    def pass_knot(self) -> None:
        """What `AgentState.pass_knot` does, for every member."""
        self.knot = NEVER
        for group, place in zip(self._groups, self.places, strict=True):
            group.state.weights.clock["steps"] = self.steps
            self.knot = min(self.knot, group.state.follow_schedules())
            self.status["knobs"]["segments"][place] = group.state.weights.knobs["segments"]
        for number, weights, state in self._centered:
            if not self.faults[number]:
                self.knot = min(self.knot, self.steps + state.review_centering(weights))

    def advance(self, n_steps: int, on_step: OnStep | None) -> bool:
        self._kernel(*self._arguments, n_steps)
        self.steps += n_steps
        return True
