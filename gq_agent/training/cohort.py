"""A cohort: many independent runs on one compiled environment, advanced together.

Its members differ in their seeds and in numbers such as step sizes, and have the same compiled code. Each ends
with the weights that `learn` would give it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gq_agent.compiler.abreast import has_wide_vectors
from gq_agent.engine.weights import Weights
from gq_agent.environments.compiled import CompiledEnv
from gq_agent.environments.wrapping import Wrapping
from gq_agent.loops import cohort_kernels
from gq_agent.loops.cohort_kernels import Arrays, Shared
from gq_agent.loops.workspace import Spec
from gq_agent.schedules import NEVER
from gq_agent.support.fingerprint import fingerprint
from gq_agent.training.driver import OnStep
from gq_agent.training.lean import is_unaided, lean_spec
from gq_agent.training.learning_state import LearningState
from gq_agent.training.single_stream import SingleStream
from gq_agent.training.state import first_draws

_MOST_WEIGHTS = 2**13  # past this, a cohort's weights would crowd each other out of the processor's cache
_FEWEST_IN_LANES = 4


def suits_cohort(learning: LearningState, wrapping: Wrapping) -> bool:
    """Whether a run needs nothing from Python but its schedules and centring."""
    keeps_transitions = learning.tracker or learning.settings.replay or learning.settings.rule.revisit
    return wrapping.fusable and not keeps_transitions and learning.basis.encoder.n_weights <= _MOST_WEIGHTS


class SeedGroup(NamedTuple):
    """Runs that differ only in their seeds."""

    stream: SingleStream  # fused; of a learner that has planned its run and not learnt yet
    seeds: Sequence[int]
    unused_state: np.ndarray  # the environment's before its first reset, which need not overwrite all of it

    @property
    def learning(self) -> LearningState:
        return self.stream.actors.learning

    @property
    def base(self) -> CompiledEnv:
        assert self.stream.wrapping.compiled
        return self.stream.wrapping.compiled

    @property
    def shared(self) -> Shared:
        context, time_limit = self.stream.actors.workspace.context, self.stream.wrapping.time_limit or NEVER
        return Shared(context.tables, context.fixed, self.base.simulation.parameters, time_limit)

    @property
    def arrays(self) -> Arrays:
        """Those of one run."""
        task, explorer = self.stream.actors.workspace.task, self.stream.actors.workspace.explorer
        return Arrays(task.vectors, task.usage, task.traces, task.trace_places, explorer.vectors)

    def kind(self) -> tuple[object, ...]:
        """Equal for groups that can join one cohort."""
        sizes = tuple(array.shape for array in (*self.arrays, self.base.simulation.state))
        unaided = is_unaided(self.learning.settings)
        return self.stream.actors.spec, self.base.simulator, sizes, unaided, fingerprint(self.shared)


def _spec_for(groups: Sequence[SeedGroup], n_runs: int, n_steps: int) -> Spec:
    alone = groups[0].stream.actors.spec._replace(has_rings=False)
    spec = lean_spec(alone, [group.learning.settings for group in groups], n_runs * n_steps)
    context, layout = spec.context, spec.context.layout.for_vector_lanes()
    takes_one_path = context.unaided and not (spec.task.keeps_trace or context.row.masked or len(context.heads) > 1)
    if layout and takes_one_path and n_runs >= _FEWEST_IN_LANES and has_wide_vectors():
        return spec._replace(task=spec.task._replace(context=context._replace(layout=layout, in_lanes=True)))
    return spec


class Cohort:
    """`status`, `vectors` and `faults` have a row for each run, and `places` says which rows are whose."""

    def __init__(self, groups: Sequence[SeedGroup], n_steps: int) -> None:
        first, ends = groups[0], np.cumsum([len(group.seeds) for group in groups]).tolist()
        self._groups = groups
        n_runs = ends[-1]
        self.places = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]
        self.steps = self.next_review = 0

        spec = _spec_for(groups, n_runs, n_steps)
        members = np.zeros(n_runs, cohort_kernels.member_type(spec))
        members["actors"] = first.stream.actors.workspace.actors
        self.status, self.faults = members["status"], members["fault"]
        self._worlds = np.zeros(n_runs, cohort_kernels.world_type(first.base.simulation))
        self._arguments: tuple[object, ...] = members, self._worlds, first.shared
        if spec.context.in_lanes:
            self.vectors, loop = members["vectors"], cohort_kernels.in_lanes
        else:
            arrays = Arrays(*(np.zeros((n_runs, *part.shape), part.dtype) for part in first.arrays))
            self.vectors, loop = arrays.vectors, cohort_kernels.in_turn
            self._arguments += (arrays,)
        self._kernel = loop(spec, first.base.simulator, self._worlds.dtype)
        self._centered: list[tuple[int, Weights, LearningState]] = []
        for group, place in zip(groups, self.places, strict=True):
            self._enlist(group, place)

    def _enlist(self, group: SeedGroup, place: slice) -> None:
        learning, base, worlds = group.learning, group.base, self._worlds
        for name in self.status.dtype.names or ():
            if name != "episodes":  # none yet, and a member keeps only their sums
                self.status[name][place] = learning.status[name]
        self.vectors[place] = learning.task.stored
        self.status["clock"]["draws"][place] = [first_draws(seed)[0] for seed in group.seeds]
        states, rngs = worlds["state"], worlds["rng"]
        for number, seed in enumerate(group.seeds, place.start):
            base.simulation.state[...] = group.unused_state
            base.reset(seed=seed)
            states[number], rngs[number] = base.simulation.state, base.simulation.rng
            if learning.settings.centering:
                weights = Weights(learning.task.names, self.vectors[number], self.status["task"][number])
                self._centered.append((number, weights, learning))

    def review(self) -> None:
        """What `LearningState.review` does, for every member."""
        self.next_review = NEVER
        for group, place in zip(self._groups, self.places, strict=True):
            learning = group.learning
            learning.clock["steps"] = self.steps
            self.next_review = min(self.next_review, learning.follow_schedules())
            self.status["clock"]["exploration"][place] = learning.clock["exploration"]
            schedules = learning.task.status["settings"]["rates"]["schedule"]
            self.status["task"]["settings"]["rates"]["schedule"][place] = schedules
        for number, weights, learning in self._centered:
            if not self.faults[number]:
                self.next_review = min(self.next_review, self.steps + learning.review_centering(weights))

    def advance(self, n_steps: int, on_step: OnStep | None) -> bool:
        self._kernel(*self._arguments, n_steps)
        self.steps += n_steps
        return True
