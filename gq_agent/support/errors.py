"""The package's own exception."""


class DivergenceError(ArithmeticError):
    """The weights were about to overflow. The agent keeps its last finite weights."""

    def __init__(self, message: str, step: int = 0) -> None:
        super().__init__(message)
        self.step = step
