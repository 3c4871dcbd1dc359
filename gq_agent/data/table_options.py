"""Which column of a table plays which role."""

from dataclasses import dataclass

from gq_agent.support import checks, limits

_ENDS = ("terminated", "truncated")


@dataclass(frozen=True)
class TableOptions:
    """See `Transitions.from_table`."""

    observation: list[str]
    action: str
    reward: str
    next_observation: list[str]
    episode: str | None
    step: str | None
    terminated: str | None
    truncated: str | None
    action_probability: str | None
    ends: str | None
    categories: list[str]
    decimal: str
    encoding: str
    duration: str | float | None
    allowed: dict[str, str]

    def __post_init__(self) -> None:
        checks.count("The number of observation columns", len(self.observation), 0, limits.TABLE_COLUMNS)
        if self.ends not in (None, *_ENDS):
            raise ValueError(f"Unknown ends {self.ends!r}. {checks.suggestion(self.ends, _ENDS)}")
        if self.decimal not in (".", ","):
            raise ValueError(f'decimal must be "." or ",", not {checks.brief(self.decimal)}')
        if self.duration is not None and not isinstance(self.duration, str):
            checks.number("duration", self.duration)
        if self.next_observation and len(self.next_observation) != len(self.observation):
            raise ValueError("next_observation needs one column for each of observation's, in the same order")
        if outcomes := [name for name in self.observation if name in (self.action, self.reward)]:
            raise ValueError(f"{outcomes[0]!r} is not known when deciding, so it cannot be among observation's columns")
        if self.next_observation and (
            flags := [name for name in self.allowed.values() if name not in self.observation]
        ):
            raise ValueError(f"Name {flags[0]!r} in observation, and in next_observation the same flag one step later")
        if strangers := [name for name in self.categories if name not in (*self.observation, self.action)]:
            raise ValueError(f"categories names {strangers[0]!r}, which is not among observation's columns")
        if not (self.terminated or self.ends):
            raise ValueError(
                'Say what an episode\'s last row is: name a terminated column, or pass ends="terminated" if nothing '
                'more was to be earned after it, or ends="truncated" if only the log stops there (--ends).'
            )

    @property
    def one_step(self) -> bool:
        """Whether each row is an episode."""
        return self.ends == "terminated" and not (self.episode or self.terminated)

    def observed(self) -> dict[str, str]:
        """Each column that is known when deciding, and the one that holds it a step later."""
        flags = {name: name for name in self.allowed.values() if name not in self.observation}
        return dict(zip(self.observation, self.next_observation or self.observation, strict=True)) | flags

    def names(self) -> list[str]:
        roles = self.episode, self.step, self.terminated, self.truncated, self.action_probability, self.duration
        observed = self.observed()
        return [
            *observed,
            *observed.values(),
            self.action,
            self.reward,
            *(name for name in roles if isinstance(name, str)),
        ]

    def labels(self) -> set[str]:
        """The columns that are kept as they are written."""
        later = [self.observed().get(name, name) for name in self.categories]
        return {self.action, *self.categories, *later, *filter(None, [self.episode])}
