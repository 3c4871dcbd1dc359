"""Running a batch of trials: in cohorts where they can be, else one by one."""

import collections
import contextlib
import logging
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gq_agent.engine.weights import has_diverged
from gq_agent.environments.making import exact_model
from gq_agent.environments.wrapping import Wrapping
from gq_agent.exact.objective import Objective
from gq_agent.loops import workspace
from gq_agent.runs.jobs import DIVERGED, FINISHED, Job, Trial, failure
from gq_agent.runs.names import DQN
from gq_agent.runs.recording import Recorder
from gq_agent.runs.rollouts import greedy_returns
from gq_agent.support.errors import DivergenceError
from gq_agent.training.cohort import Cohort, SeedGroup
from gq_agent.training.driver import Observer, drive
from gq_agent.training.learner import Learner
from gq_agent.training.single_stream import SingleStream


class Order(NamedTuple):
    job: Job
    seeds: list[int]


type Batch = list[Order]
type Outcome = list[tuple[str, list[Trial]]]  # each job's key, with trials of it


class _Work(NamedTuple):
    """An order, ready to run."""

    job: Job
    seeds: list[int]
    learner: Learner  # that has not learnt yet
    objective: Objective | None


def all_failed(batch: Batch, error: BaseException) -> Outcome:
    return [(job.key, [failure(seed, error) for seed in seeds]) for job, seeds in batch]


def run_batch(batch: Batch) -> Outcome:
    """A trial depends on its job and its seed alone, not on the others in its batch."""
    outcome: Outcome = []
    cohorts: dict[tuple, list[tuple[_Work, SeedGroup]]] = collections.defaultdict(list)
    for job, seeds in batch:
        try:
            learner = job.template()
            work = _Work(job, seeds, learner, learner.objective())
            if group := _seed_group(work):
                cohorts[group.kind(), job.steps, job.interval].append((work, group))
            else:
                outcome.append((job.key, _run_one_by_one(work)))
        except Exception as error:
            outcome += all_failed([Order(job, seeds)], error)
    for kind, members in cohorts.items():
        try:
            together = list(_run_cohort(members))
        except Exception:  # such as the user's own code raising. Alone, only the runs that are to blame fail.
            logging.getLogger(__name__).debug("A cohort failed, so its runs are made one by one", exc_info=True)
            together = []
        # Dynamics that write to their parameters change the kind, and have let the runs affect each other.
        if together and members[0][1].kind() == kind[0]:
            outcome += together
        else:
            outcome += [(work.job.key, _run_one_by_one(work)) for work, _ in members]
    return outcome


def _seed_group(work: _Work) -> SeedGroup | None:
    base = Wrapping.of(work.learner.env).compiled if work.job.suits_cohort else None
    if base is None:
        return None
    learner, unused_state = work.learner.reseeded(work.learner.env, 0), base.state
    stream = learner.open_stream(restart=True)
    learner.state.learning.plan_run(work.job.steps, restart=True)
    return SeedGroup(stream, work.seeds, unused_state) if isinstance(stream, SingleStream) and stream.fused else None


class _Stopwatch(Observer):
    """CPU time from the first step on, and so without compiling."""

    def start(self) -> None:
        self._started = time.thread_time()

    def finish(self, cut_short: bool) -> None:
        self.seconds = time.thread_time() - self._started


def _run_cohort(members: list[tuple[_Work, SeedGroup]]) -> Iterator[tuple[str, list[Trial]]]:
    first, stopwatch = members[0][0].job, _Stopwatch()
    cohort = Cohort([group for _, group in members], first.steps)
    recorders = [
        Recorder(group.learning, cohort.status[place], cohort.vectors[place], work.objective, bool(work.job.snapshots))
        for (work, group), place in zip(members, cohort.places, strict=True)
    ]
    drive(cohort, cohort, first.steps, first.interval, [stopwatch, *recorders])
    seconds = max(stopwatch.seconds - sum(each.measuring_seconds for each in recorders), 0.0) / len(cohort.status)
    for (work, _), recorder, place in zip(members, recorders, cohort.places, strict=True):
        trials = _trials(work, recorder, cohort.status[place], cohort.vectors[place, 0], seconds)
        # Any fault but divergence is an error, which a run by itself puts into words.
        for number in np.flatnonzero(~np.isin(cohort.faults[place], (0, workspace.DIVERGED))):
            (trials[number],) = _run_one_by_one(work._replace(seeds=[work.seeds[number]]))
        yield work.job.key, trials


def _run_one_by_one(work: _Work) -> list[Trial]:
    job, seeds, template, shared_objective = work
    reusable = Wrapping.of(template.env).forgets_on_reset
    trials = []
    for seed in seeds:
        try:
            learner = template.reseeded(template.env if reusable else job.make_env(), seed)
            objective = shared_objective
            model = None if reusable or not objective else exact_model(learner.env)
            if objective and model and model[0].fingerprint != objective.mdp.fingerprint:  # such as a random map
                objective = learner.objective()
            run = _run_dqn if job.algorithm == DQN else _run_alone
            trials.append(run(_Work(job, [seed], learner, objective)))
            if not reusable:
                learner.env.close()
        except Exception as error:
            trials.append(failure(seed, error))
    return trials


def _run_dqn(work: _Work) -> Trial:
    from gq_agent.runs.dqn import run_dqn  # imports torch

    return run_dqn(work.job, work.learner.env, work.learner.seed, work.learner.state.settings.gamma, work.objective)


def _run_alone(work: _Work) -> Trial:
    job, learning, stopwatch = work.job, work.learner.state.learning, _Stopwatch()
    stream = work.learner.open_stream(restart=True)
    status, vectors = learning.status_array, learning.task.stored
    recorder = Recorder(learning, status, vectors[None], work.objective, bool(job.snapshots))
    learning.plan_run(job.steps, restart=True)
    with contextlib.suppress(DivergenceError):  # the curves show where it stopped
        drive(stream, learning, job.steps, job.interval, [stopwatch, recorder])
    return _trials(work, recorder, status, vectors[:1], max(stopwatch.seconds - recorder.measuring_seconds, 0.0))[0]


def _trials(work: _Work, recorder: Recorder, status: np.ndarray, thetas: np.ndarray, seconds: float) -> list[Trial]:
    job, seeds, learner, objective = work
    curves, steps, snapshots = recorder.results(len(job.grid))
    wrapping = Wrapping.of(learner.env)
    remembers = wrapping.fusable and not wrapping.forgets_on_reset  # then one seed's episodes must not follow another's
    scores = greedy_returns(learner.state, job.make_env if remembers else lambda: learner.env, objective, thetas, seeds)
    # A run that overflowed stays in every mean, with what its last finite weights give.
    stopped = steps < job.grid
    overflowed = stopped[:, -1]
    unknown = stopped | (np.isnan(curves["return"]) & overflowed[:, None])
    curves["return"] = np.where(unknown, scores[:, None], curves["return"])
    verdicts = np.where(overflowed | has_diverged(status["task"]), DIVERGED, FINISHED).tolist()
    by_run = np.stack(list(curves.values()), axis=1)
    return [
        Trial(
            seed,
            verdicts[number],
            seconds,
            float(scores[number]),
            dict(zip(curves, by_run[number], strict=True)),
            thetas=None if snapshots is None else snapshots[number],
        )
        for number, seed in enumerate(seeds)
    ]
