"""What an update rule declares, and what its `update` is given."""

import annotationlib
import inspect
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import ClassVar, Protocol

from gq_agent.support import checks, limits
from gq_agent.support.fingerprint import is_ours


class Direction(Protocol):
    """A vector that weights can move along: a φ, a trace, a gradient, or another `Vector`."""


class Features(Direction, Protocol):
    """A φ, whose active features can be visited one by one."""

    def size(self) -> int:
        """How many are active."""

    def entry(self, k: int) -> tuple[int, float]:
        """The weight index and the value of the k-th, for k below `size()`. Hashing may list an index twice."""


class Weights(Protocol):
    """Weights that can be read."""

    def dot(self, direction: Direction) -> float:
        """weights · direction, in time proportional to the direction's active features."""


class Vector(Weights, Protocol):
    """One of the rule's `vectors`."""

    def add(self, amount: float, direction: Direction) -> None:
        """vector += amount · direction. In a `stepped` vector, each weight moves by its own share of that."""

    def get(self, index: int) -> float:
        """One weight."""

    def set(self, index: int, value: float) -> None:
        """Change one weight."""

    def scale(self, factor: float) -> None:
        """`vector *= factor`. This visits every weight, unless the rule lists the vector as `lazy`."""

    def plus(self, amount: float, other: Vector) -> Weights:
        """vector + amount · other, to read. Nothing is copied."""


class Trace(Direction, Protocol):
    """The eligibility trace e, which is 0 at the start of an episode."""

    def decay(self, factor: float) -> None:
        """`e *= factor`. Call it once a step, before adding."""

    def add(self, amount: float) -> None:
        """e += amount · φ."""

    def replace(self) -> None:
        """Set e to φ wherever φ is active."""

    def dot_phi(self) -> float:
        """e · φ. Under an `adaptive` α, each term counts by its weight's share."""


class Backup(Protocol):
    """The target policy at s′, under some weights.

    Attributes:
        value: V̄(s′), within the bound.
        excess: What the bound took off it.
        gradient: φ̂′ = ∇V̄(s′).
    """

    value: float
    excess: float
    gradient: Direction

    def gradient_beyond_trace(self) -> Direction:
        """φ̂′ − c, where c = λ Σₐ b(a|s′) π(a|s′) φ(s′,a) is the part that a tree-backup trace will cover."""

    def expected_phi(self) -> Direction:
        """Σₐ π(a|s′) φ(s′,a)."""


class Step(Protocol):
    """One transition (s, a, r, s′). For state values, φ(s,a) is x(s).

    Attributes:
        reward: r.
        discount: γ′: 0 if the step terminated, else γ.
        gamma: γ.
        trace_decay: λ.
        q: θ·φ, before the update.
        phi: φ(s,a).
        next_phi: φ(s′,a′), if the rule `needs_next_action`; x(s′) for state values. Other rules have none.
        trace: The eligibility trace e.
        count: How many transitions came before this one.
        carried: What the episode's last step passed to `carry`; 0 at its first.
        correcting: Always true, so a rule need not ask.
    """

    reward: float
    discount: float
    gamma: float
    trace_decay: float
    q: float
    phi: Features
    next_phi: Features
    trace: Trace
    count: int
    carried: float
    correcting: bool

    def backup(self, weights: Weights) -> Backup:
        """V̄(s′) and its gradient."""

    def bounded(self, value: float) -> float:
        """A value of s′, kept to what the rewards allow. With `textbook`, the value itself."""

    def target_probability(self) -> float:
        """π(a|s). Ask before changing θ."""

    def importance_ratio(self) -> float:
        """ρ = π(a|s) / b(a|s). Ask before changing θ."""

    def carry(self, value: float) -> None:
        """Keep one number for the episode's next step."""

    def uniform(self) -> float:
        """This step's own random number in [0, 1)."""


def _parameter_names(function: FunctionType) -> list[str]:
    return list(inspect.signature(function, annotation_format=annotationlib.Format.STRING).parameters)


class Rule:
    """An update rule. Subclass it, declare what it needs, and write `update`.

    `update(step, *vectors, *rates, *constants)` is a static method that numba compiles. It takes a `Step`, then
    the declared names in that order, changes the vectors, and returns the TD error. Each rate and constant
    becomes a keyword of `Agent`, each vector an entry of `agent.vectors` and of the saved model.

    Attributes:
        name: For `--algo`. By default the class's own.
        title: For tables and legends.
        vectors: θ comes first, and is what acts. The others start at 0.
        lazy: Vectors, other than θ, that `scale` should shrink in constant time.
        stepped: Vectors that `add` moves by each weight's own share of an `adaptive` α. A rule that has none runs as
            published by default.
        rates: Step sizes, with each default as a share of α.
        constants: Other numbers, with their defaults. A default that is an int makes a count.
        uses_trace: Whether λ may be above 0.
        needs_next_action: Whether a′ is chosen before the update, as in SARSA.
        state_values: Whether it learns V(s), in a `ValuePredictor`.
        guarded: Whether the guard sets `beta` and `regularization` where the user sets neither.
        cache_key: If there is one, the machine code is kept on disk.
        revisit: Like `update`. After every `batch_size` transitions it gets as many of them again, drawn with
            replacement.
    """

    name: ClassVar[str]
    title: ClassVar[str]
    vectors: ClassVar[tuple[str, ...]] = ("theta",)
    lazy: ClassVar[tuple[str, ...]] = ()
    stepped: ClassVar[tuple[str, ...]] = ("theta", "omega")
    rates: ClassVar[Mapping[str, float]] = {"alpha": 1.0}
    constants: ClassVar[Mapping[str, float]] = {}
    uses_trace: ClassVar[bool] = False
    needs_next_action: ClassVar[bool] = False
    state_values: ClassVar[bool] = False
    guarded: ClassVar[bool] = False
    cache_key: ClassVar[str | None]

    update: ClassVar[Callable[..., float]]
    revisit: ClassVar[Callable[..., float] | None] = None

    kinds: ClassVar[dict[str, type[Rule]]] = {}

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__)
        cls.title = vars(cls).get("title", cls.name)
        taken = cls.kinds.get(_plain(cls.name))
        if taken and taken.__module__.startswith(__package__):
            raise ValueError(f"The name {cls.name!r} is a built-in rule's. Choose another.")
        if cls.name:
            cls.kinds[_plain(cls.name)] = cls

    @staticmethod
    def amplification(gamma: float) -> float:
        """Roughly how many times larger than α δ φ a typical update is. The default α is divided by it."""
        return 1.0

    @classmethod
    def has_own_trace(cls) -> bool:
        """Whether it is a user's rule with a trace, which may then last even where λ is 0."""
        return not is_ours(cls.update) and (cls.uses_trace or "trace" in cls.update.__code__.co_names)

    @classmethod
    def check(cls) -> None:
        """Refuse a declaration that compiled code could not follow."""
        if cls.vectors[:1] != ("theta",) or list(cls.rates)[:1] != ["alpha"] or "theta" in cls.lazy:
            raise ValueError(f"{cls.name}'s first vector must be theta, which is not lazy, and its first rate alpha")
        for what in ("vectors", "rates", "constants"):
            checks.within_limit(f"{what} of a rule", len(getattr(cls, what)), limits.RULE_PARTS)
        if cls.revisit and "batch_size" not in cls.constants:
            raise ValueError(f"{cls.name} revisits batches, so it needs the constant batch_size")
        if cls.guarded and not ("beta" in cls.rates and "regularization" in cls.constants):
            raise ValueError(f"{cls.name} is guarded, so it needs the rate beta and the constant regularization")
        expected = [*cls.vectors, *cls.rates, *cls.constants]
        update = getattr(cls, "update", None)
        for function in (update, cls.revisit or update):
            if not inspect.isfunction(function) or _parameter_names(function)[1:] != expected:
                raise TypeError(f"{cls.name} needs the static method update(step, {', '.join(expected)})")
            if "next_phi" in function.__code__.co_names and not (cls.needs_next_action or cls.state_values):
                raise ValueError(f"{cls.name} reads step.next_phi, so it must declare needs_next_action = True")


type RuleLike = str | Rule | type[Rule]


def _plain(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "")


def as_rule(value: object) -> type[Rule]:
    """From a rule's name, its class or an instance."""
    if isinstance(value, str):
        if _plain(value) not in Rule.kinds:
            known = [rule.name for rule in Rule.kinds.values()]
            raise ValueError(f"Unknown algorithm {value!r}. {checks.suggestion(value, known)}")
        value = Rule.kinds[_plain(value)]
    rule = value if isinstance(value, type) else type(value)
    if not issubclass(rule, Rule):
        raise TypeError(f"algorithm must be a name or a Rule, not {checks.brief(value)}")
    return rule
