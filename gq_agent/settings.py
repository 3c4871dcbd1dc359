"""An agent's settings: what the user chose, else what the environment brings, else what suits the problem.

Only making an agent sees what was given. `Settings` are complete, so agents with equal ones learn equally.
"""

import contextlib
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gq_agent.policies import EpsilonGreedy, Explorer, Greedy, HeldEpsilonGreedy, Policy
from gq_agent.policies.choice import AnyPolicy, as_policy, as_target, is_fixed
from gq_agent.rules import Rule
from gq_agent.rules.greedy_gq import GreedyGQ
from gq_agent.rules.q_learning import QLearning
from gq_agent.schedules import Adaptive, Annealed, Constant, Normalized, Schedule, TimesAlpha, as_schedule
from gq_agent.spaces.actions import Actions
from gq_agent.support import checks, limits
from gq_agent.support.aliases import Json, Options
from gq_agent.support.files import array_if_named
from gq_agent.support.notation import from_text, to_text

GUARDED = "guarded"  # stands for β and κ where the guard sets them
_LEAST_TRACE_SHARE = 0.01
_WIDE_REPLAY = 2.0
SAMPLINGS = ("trajectory", "independent")
# Every agent takes these. One whose rule has no ω ignores the last three.
COMMON = (
    "features",
    "choose_features",
    "action_levels",
    "target_policy",
    "behavior_policy",
    "gamma",
    "trace_decay",
    "offline_trace_decay",
    "action_masks",
    "radius",
    "sampling",
    "replay",
    "centering",
    "textbook",
    "theta0",
    "alpha",
    "beta",
    "regularization",
    "omega0",
)
_OTHER_NAMES = {"learning_rate": "alpha=", "epsilon": 'behavior_policy="epsilon-greedy:0.1"'}
_PLAIN = (
    *("trace_decay", "offline_trace_decay", "action_masks", "radius", "sampling"),
    *("replay", "centering", "textbook", "choose_features"),
)
_SHAPING = ("gamma", "textbook", "beta", "regularization")  # other defaults follow these
_SHAPED = ("centering", "replay", "regularization", "beta", "alpha", "behavior_policy", "textbook")  # latest first


class Problem(NamedTuple):
    """What the defaults depend on."""

    actions: Actions
    n_states: int | None  # if an observation is a state's number
    tabular: bool  # whether the observations are discrete, before any feature wrapper, and the features take them so
    wide: bool = False  # as for an `Encoder`
    can_shift: bool = True  # likewise
    finds_objects: bool = False  # likewise
    network: bool = False  # whether the features are learnt


@dataclass(frozen=True)
class Settings:
    rule: type[Rule]
    target_policy: AnyPolicy
    behavior_policy: AnyPolicy
    gamma: float
    rates: Mapping[str, Schedule]  # in the rule's order
    constants: Mapping[str, float]
    trace_decay: float
    offline_trace_decay: float
    action_masks: bool
    radius: float | None
    sampling: str
    replay: float
    centering: bool
    allowed: np.ndarray | None  # (S, A): the actions that each state has, where the environment says so
    textbook: bool  # whether there is no bound. The other aids have settings of their own, whose defaults follow this.
    guarded: bool  # whether the guard sets β and κ
    choose_features: bool  # whether the features are the library's choice, which a fit may revise
    network: bool  # whether they are learnt

    @property
    def alpha(self) -> Schedule:
        return self.rates["alpha"]

    @property
    def own_steps(self) -> bool:
        return isinstance(self.alpha, Adaptive)

    @property
    def divides_by_norm(self) -> bool:
        return isinstance(self.alpha, Normalized)

    @property
    def exploration(self) -> Schedule:
        """The schedule of the behaviour policy's parameter."""
        return self.behavior_policy.schedule if isinstance(self.behavior_policy, Policy) else Constant(0.0)

    @property
    def explores(self) -> bool:
        return isinstance(self.behavior_policy, Explorer)

    @property
    def tracks_usage(self) -> bool:
        return not self.network and (self.own_steps or self.explores or self.centering)

    @property
    def shrinks(self) -> bool:
        """Whether lazy vectors need their scales. None does where the rule's constants, such as κ, are all 0."""
        return not self.network and (self.guarded or not self.constants or any(self.constants.values()))

    def for_logged_data(self) -> Settings:
        """As passes over logged data run. A network replays as many transitions as it is shown."""
        return replace(self, trace_decay=self.offline_trace_decay, replay=float(self.network), centering=False)

    def values(self) -> Options:
        """Each setting, under the name by which the constructor takes it."""
        rule_settings: Options = {**self.rates, **self.constants}
        if self.guarded:
            rule_settings |= {"beta": GUARDED, "regularization": GUARDED}
        return {
            "target_policy": self.target_policy,
            "behavior_policy": self.behavior_policy,
            "gamma": self.gamma,
            **rule_settings,
            **{name: getattr(self, name) for name in _PLAIN},
        }

    def describe(self) -> Json:
        """Each setting as a number, or in the text form that the constructor and the command line take."""
        return {name: _describe(value) for name, value in self.values().items()}


def _describe(value: object) -> object:
    if isinstance(value, Constant):
        return value.value
    if isinstance(value, np.ndarray):
        return to_text(value[0]) if len(value) == 1 else f"a table: {describe_array(value)}"
    if isinstance(value, Schedule | Policy):
        return str(value)
    return "a function" if callable(value) else value


def describe_array(values: np.ndarray) -> float | str:
    """One number if all are equal; a few in text form; many by a fingerprint."""
    if values.min() == values.max():
        return float(values.flat[0])
    if values.ndim == 1 and len(values) <= 16:
        return to_text(values)
    return f"an array ({hashlib.sha256(np.ascontiguousarray(values).data).hexdigest()[:12]})"


def initial_weights(
    name: str, chosen: ArrayLike | None, brought: ArrayLike | None, n_weights: int
) -> np.ndarray | float:
    """θ₀ or ω₀. One number fills the vector. What the environment brings is for features of its size."""
    if chosen is None:
        chosen = brought if brought is not None and np.shape(brought) in ((), (n_weights,)) else 0.0
    chosen = array_if_named(chosen)
    values = checks.floats(name, from_text(chosen) if isinstance(chosen, str) else chosen)
    return checks.finite_array(name, values, (n_weights,) if values.ndim else ())


def takes(rule: type[Rule], name: str) -> bool:
    return name in COMMON or name in rule.rates or name in rule.constants


def check_names(rule: type[Rule], chosen: Options) -> None:
    for name in chosen:
        if not takes(rule, name):
            known = dict.fromkeys([*rule.constants, *rule.rates, *COMMON])
            advice = f"Write {_OTHER_NAMES[name]}." if name in _OTHER_NAMES else checks.suggestion(name, known)
            raise TypeError(f"{rule.name} has no setting {name!r}. {advice}")


def _constant(name: str, value: object, default: float) -> float:
    if isinstance(default, bool):
        return checks.flag(name, bool(value) if isinstance(value, int | float) and value in (0, 1) else value)
    if isinstance(default, int):
        return checks.count(name, value, high=limits.BATCH)
    return checks.number(name, value, low=0.0 if default >= 0 else -limits.MAGNITUDE)


def _default_behavior(given: Options, textbook: bool, problem: Problem) -> Policy:
    """The less that one situation says about the next, the more there is to try.

    Each entry of a table must be tried for itself, and in a grid each arrangement of objects is a new puzzle.
    Tiles generalise smoothly, and lose accuracy where good play goes if much of their data comes from elsewhere.
    """
    kind = Explorer if not textbook else HeldEpsilonGreedy if problem.actions.continuous else EpsilonGreedy
    if "alpha" in given and isinstance(as_schedule("alpha", given["alpha"]), Constant):
        return kind(0.1)  # a run with no end in view: nothing else may depend on its length
    if problem.tabular:
        return kind(Annealed(1.0, 0.2, 0.5))
    return kind(Annealed(0.5 if problem.finds_objects and not textbook else 0.2, 0.01, 0.5))


def _largest_ratio(target: AnyPolicy, behavior: AnyPolicy, n_actions: int) -> float:
    """Of π(a|s) / b(a|s); for a function, as if the behaviour were uniform."""
    if isinstance(target, np.ndarray) and isinstance(behavior, np.ndarray):
        if np.any((target > 0) & (behavior == 0)):
            raise ValueError("The behaviour policy never takes an action that the target policy does")
        return float(np.max(target / np.where(behavior > 0, behavior, 1.0)))
    return 1.0 if target is behavior else n_actions


def _default_alpha(rule: type[Rule], textbook: bool, trace_decay: float, amplification: float) -> Schedule:
    """A new weight may take a whole step, less room for what a trace adds. One step size for all is half of that."""
    share = rule.rates["alpha"] / amplification
    return Normalized(0.5 * share) if textbook or not rule.stepped else Adaptive((1 - trace_decay / 2) * share)


def _sets_correction(given: Options) -> bool:
    return "beta" in given or "regularization" in given


def _is_hand_set(rule: type[Rule], given: Options) -> bool:
    """Whether what the aids would choose is given: a guarded rule's correction, or all of another's step sizes."""
    if rule.guarded:
        return _sets_correction(given)
    return rule.rates.keys() <= given.keys() and not isinstance(as_schedule("alpha", given["alpha"]), Adaptive)


def _policies_for_state_values(given: Options, shape: tuple[int | None, int]) -> tuple[AnyPolicy, AnyPolicy]:
    behavior = as_policy("behavior_policy", given.get("behavior_policy", given.get("target_policy", "uniform")), *shape)
    target = as_target(given["target_policy"], *shape) if "target_policy" in given else behavior
    if isinstance(target, Policy) or isinstance(behavior, Policy):
        raise ValueError("State values need fixed policies: 'uniform', arrays of probabilities, or functions")
    return target, behavior


def _can_replay(rule: type[Rule]) -> bool:
    return not (rule.needs_next_action or rule.state_values or rule.revisit)


def _network_obstacle(rule: type[Rule], given: Options) -> str | None:
    """Why a network cannot learn with this rule and these settings, if it cannot."""
    if rule.update not in (GreedyGQ.update, QLearning.update) or not _can_replay(rule):
        return f"it learns by greedy-gq, qrc or q-learning, and not by {rule.name}"
    obstacles = {
        "textbook=True is for the published rules, which are linear": given.get("textbook") is True,
        "it learns by replay alone, so replay must be above 0": np.array_equal(given.get("replay", 1), 0),
        "radius bounds linear weights only": given.get("radius") is not None,
    }
    return next((reason for reason, applies in obstacles.items() if applies), None)


def _is_textbook(rule: type[Rule], given: Options) -> bool:
    return checks.flag("textbook", given.get("textbook", not rule.stepped or _is_hand_set(rule, given)))


def suits_network(rule: type[Rule], chosen: Options, brought: Options) -> bool:
    """Whether the default features may be a network. Step sizes that imply `textbook` rule it out too."""
    given = _given(chosen, brought)
    return _network_obstacle(rule, given) is None and not _is_textbook(rule, given)


def lists_actions(chosen: Options, brought: Options) -> bool:
    """Whether there are masks or a fixed policy, which have an entry for each action."""
    given = _given(chosen, brought)
    policies = [given[name] for name in ("target_policy", "behavior_policy") if name in given]
    return given.get("action_masks") is True or any(map(is_fixed, policies))


def _network_defaults(actions: Actions) -> Options:
    """Random levels of a quantity average out, but one random choice among unlike actions may undo an episode."""
    return {
        "alpha": Adaptive(0.25),
        "beta": TimesAlpha(1.0),
        "regularization": 1.0,
        "behavior_policy": Explorer(Annealed(1.0 if actions.ordered else 0.2, 0.0, 0.35)),
        "replay": 32.0,
        "textbook": False,
        "centering": True,
    }


def _given(chosen: Options, brought: Options) -> Options:
    given = brought | {name: value for name, value in chosen.items() if value is not None}
    return {name: value for name, value in given.items() if not (isinstance(value, str) and value == GUARDED)}


def resolve(rule: type[Rule], chosen: Options, brought: Options, problem: Problem) -> Settings:
    """`chosen` holds the user's arguments, in which None means no choice, and `brought` the environment's."""
    given = _given(chosen, brought)
    if problem.network:
        if obstacle := _network_obstacle(rule, given):
            raise ValueError(f'A network cannot be used here: {obstacle}. features="subsets" gives linear values.')
        given = _network_defaults(problem.actions) | given
    shape = problem.n_states, problem.actions.count
    replay = checks.number("replay", given.get("replay", 0.0), high=limits.REPLAY)
    gamma = checks.number("gamma", given.get("gamma", 0.99), high=1)
    textbook = _is_textbook(rule, given)
    amplification = rule.amplification(gamma)

    if rule.state_values:
        target, behavior = _policies_for_state_values(given, shape)
        amplification *= _largest_ratio(target, behavior, shape[1])
    else:
        target = as_target(given.get("target_policy", Greedy()), *shape)
        usual = _default_behavior(given, textbook, problem)
        behavior = as_policy("behavior_policy", given.get("behavior_policy", usual), *shape)

    # Long traces speed up learning near the target policy, and can diverge far from it.
    near_target = isinstance(behavior, Policy) and behavior.mostly_greedy and isinstance(target, Policy)
    long_decay = 0.97 if problem.network else 0.8
    default_decay = long_decay if rule.uses_trace and near_target and not problem.tabular else 0.0
    trace_decay = checks.number("trace_decay", given.get("trace_decay", default_decay), high=1)
    if rule.state_values:  # its trace is never cut, so it adds up in full
        amplification /= max(1 - gamma * trace_decay, _LEAST_TRACE_SHARE)
    alpha = as_schedule("alpha", given.get("alpha", _default_alpha(rule, textbook, trace_decay, amplification)))
    alpha.at(0, 1)  # refuses a schedule that is not for α
    others = {name: as_schedule(name, given.get(name, TimesAlpha(share))) for name, share in rule.rates.items()}
    aided = isinstance(alpha, Adaptive)
    replays = aided and "replay" not in given and problem.wide and near_target and _can_replay(rule)
    can_center = gamma == 1 or problem.can_shift
    centers = aided and can_center and given.get("radius") is None and not rule.revisit
    settings = Settings(
        rule,
        target,
        behavior,
        gamma,
        others | {"alpha": alpha},
        {name: _constant(name, given.get(name, default), default) for name, default in rule.constants.items()},
        trace_decay,
        # Logged data is off-policy, where long traces can diverge.
        checks.number("offline_trace_decay", given.get("offline_trace_decay", given.get("trace_decay", 0.0)), high=1),
        checks.flag("action_masks", given.get("action_masks", False)),
        checks.number("radius", given["radius"], 1e-30) if given.get("radius") is not None else None,
        given.get("sampling", SAMPLINGS[0]),
        _WIDE_REPLAY if replays else replay,
        checks.flag("centering", given.get("centering", centers)),
        given.get("allowed_actions"),
        textbook,
        guarded=rule.guarded and not textbook and not _sets_correction(given),
        choose_features=checks.flag("choose_features", given.get("choose_features", "features" not in given)),
        network=problem.network,
    )
    _check_together(settings, problem)
    return settings


def revised(settings: Settings, changes: Options, problem: Problem) -> Settings:
    """With `changes`. Where those shape other defaults, a setting that is at its default follows them."""
    rule, kept = settings.rule, settings.values() | {"allowed_actions": settings.allowed}
    if "trace_decay" in changes and settings.offline_trace_decay == settings.trace_decay:
        del kept["offline_trace_decay"]
    if any(changes.get(name, value) != value for name, value in settings.describe().items() if name in _SHAPING):
        for name in _SHAPED:
            without = {other: value for other, value in kept.items() if other != name}
            with contextlib.suppress(ValueError):  # its default does not go with the rest
                kept = without if resolve(rule, {}, without, problem).describe() == settings.describe() else kept
        shaping = {name: value for name, value in changes.items() if name in _SHAPING or name in kept}
        kept = resolve(rule, shaping, kept, problem).values() | {"allowed_actions": settings.allowed}
    return resolve(rule, changes, kept, problem)


def _check_together(settings: Settings, problem: Problem) -> None:
    rule = settings.rule
    if not isinstance(settings.sampling, str) or settings.sampling not in SAMPLINGS:
        raise ValueError(f"Unknown sampling {settings.sampling!r}. {checks.suggestion(settings.sampling, SAMPLINGS)}")
    if (settings.trace_decay or settings.offline_trace_decay) and not rule.uses_trace:
        raise ValueError(f"{rule.name} has no trace, so trace_decay must be 0")
    if settings.centering and settings.gamma < 1 and not problem.can_shift:
        raise ValueError("With gamma below 1, centering needs built-in features, which can add the same to every value")
    if settings.replay and not _can_replay(rule):
        raise ValueError(f"{rule.name} cannot learn from replayed transitions, so replay must be 0")
    if len(problem.actions.heads) > 1:
        fixed = [
            policy for policy in (settings.target_policy, settings.behavior_policy) if not isinstance(policy, Policy)
        ]
        if fixed or settings.action_masks:
            raise ValueError(
                "With one head for each dimension of an action, there are no masks and no fixed policies. "
                "For uniform behaviour, use epsilon-greedy:1."
            )
