"""How good a policy is, by logged data alone."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

from gq_agent.agents.agent import Agent
from gq_agent.agents.base import learner_of
from gq_agent.commands.run_folder import RunFolder
from gq_agent.data.recoding import recoded
from gq_agent.data.table_files import Frame
from gq_agent.data.transitions import MinariDataset, Transitions, as_transitions
from gq_agent.fitting.importance import FEWEST_EFFECTIVE
from gq_agent.offline.assessment import FITTED, LOGGED, ROBUST, SAMPLED, Assessment, assess
from gq_agent.reporting.intervals import Interval
from gq_agent.runs.names import find_rule
from gq_agent.support.aliases import Options, PathLike

BETTER, WORSE, CANNOT_TELL = "better", "worse", "cannot tell"
_LEAST_SUPPORT = 0.9
TITLES = {
    LOGGED: "the logging policy",
    FITTED: "this policy, fitted",
    SAMPLED: "by importance sampling",
    ROBUST: "doubly robust",
}


@dataclass(frozen=True)
class OfflineReport:
    """Values are discounted returns from the data's start states. Intervals are 95% ones, over episodes.

    Their ends are NaN where no true one can be given.
    """

    # "logged" and "fitted"; with probabilities, "importance_sampling" and "doubly_robust" too
    estimates: dict[str, Interval]
    difference: Interval  # the fitted value, less the logging policy's
    effective_sample_size: float  # in episodes, for the fitted estimate
    effective_whole_episodes: float  # the same, for the two estimates that weigh whole episodes
    episodes: int
    support: float  # the share of the policy's decisions for which the log shows its action
    verdict: str  # "better", "worse" or "cannot tell"
    reason: str
    note: str | None
    picture: str | None

    @property
    def value(self) -> float:
        return self.estimates[FITTED].mean

    @property
    def interval(self) -> tuple[float, float]:
        return self.estimates[FITTED][1:]

    @property
    def logged_value(self) -> float:
        return self.estimates[LOGGED].mean

    def __str__(self) -> str:
        lines = [f"Discounted return from the starts of {self.episodes:,} episodes [95% interval]"]
        lines += [f"  {title:<24}{self.estimates[name]}" for name, title in TITLES.items() if name in self.estimates]
        lines += [f"  {'fitted less logging':<24}{self.difference}"]
        sizes = f"Effective sample size: {self.effective_sample_size:,.0f} episodes for the fitted estimate"
        if SAMPLED in self.estimates:
            sizes += f", and {self.effective_whole_episodes:,.0f} for importance sampling and the doubly robust one"
            if self.effective_whole_episodes < FEWEST_EFFECTIVE:
                sizes += ", which is too few to trust those two"
        lines += [f"{sizes}.", self.note or "", f"Picture: {self.picture}" if self.picture else ""]
        return "\n".join([*filter(None, lines), f"Verdict: {self.verdict}. {self.reason}"])


def _verdict(found: Assessment, difference: Interval) -> tuple[str, str]:
    if found.support < _LEAST_SUPPORT:
        return CANNOT_TELL, (
            f"In about {1 - found.support:.0%} of its decisions the policy takes an action that the log never tried "
            "there, so its value is a guess. Log some exploration."
        )
    if not found.converged:
        return CANNOT_TELL, "The fit of the policy's values did not converge."
    if math.isnan(difference.low):
        return CANNOT_TELL, (
            "No interval can be given: that takes two episodes or more, several rows in which the log does as the "
            "policy would, and rewards that differ. Log more."
        )
    if difference.low > 0:
        return BETTER, f"The policy earns {difference.low:.3g} to {difference.high:.3g} more an episode than the log's."
    if difference.high < 0:
        return (
            WORSE,
            f"The policy earns {-difference.high:.3g} to {-difference.low:.3g} less an episode than the log's.",
        )
    return CANNOT_TELL, (
        f"The difference may be anything from {difference.low:.3g} to {difference.high:.3g} an episode. "
        "More episodes would narrow that."
    )


def evaluate_offline(
    agent: Agent | PathLike,
    data: Transitions | PathLike | Frame | MinariDataset,
    picture: PathLike | None = None,
    **table_options: object,
) -> OfflineReport:
    """Estimate the value of an agent's greedy policy, and compare it with the policy that logged `data`.

    Args:
        agent: An agent, a run's folder, or a model file.
        data: `Transitions`, a Minari dataset, or a table like the one that the agent was fitted to.
            Episodes that trained the agent are left out; if too few remain, the fit is repeated on folds.
        picture: Where to draw what the policy does, how that differs from the log, and which columns matter.
        **table_options: Arguments of `Transitions.from_table` that differ from the first table's.
    """
    if isinstance(agent, str | os.PathLike):
        agent = Agent.load(RunFolder.find(agent, "logs").model)
    if not isinstance(agent, Agent):
        raise TypeError("evaluate_offline needs an agent with a policy, or the path of a saved one")
    state = learner_of(agent).state
    data = recoded(as_transitions(data, state.schema, table_options), state.schema, state.values.reader.space)
    found = assess(state, data)
    estimates, difference = (
        {name: Interval(*span) for name, span in found.estimates.items()},
        Interval(*found.difference),
    )
    verdict, reason = _verdict(found, difference)
    if picture is not None:
        from gq_agent.reporting.policy_against_log import draw

        shown = {title: estimates[name] for name, title in TITLES.items() if name in estimates}
        shown = {title: each for title, each in shown.items() if not math.isnan(each.low)} or shown
        draw(Path(picture), f"The policy against the log: {verdict}", shown, state, data)
    return OfflineReport(
        estimates,
        difference,
        found.effective_episodes,
        found.effective_whole_episodes,
        found.episodes,
        found.support,
        verdict,
        reason,
        " ".join(filter(None, [found.note, *data.notes])) or None,
        None if picture is None else str(picture),
    )


def evaluate_run(
    run: PathLike, dataset: PathLike, logdir: PathLike | None, algorithm: str | None, table_options: Options
) -> OfflineReport:
    """The command. `offline.png` goes beside the model, or into a new folder under `logdir`."""
    folder = RunFolder.find(run, logdir or "logs")
    agent = Agent.load(folder.model, algorithm=algorithm and find_rule(algorithm))
    target = folder.for_evaluation(logdir)
    return evaluate_offline(agent, dataset, target / "offline.png", **table_options)
