"""The package's exception type."""


class ProbError(ValueError):
    """An invalid argument or column. The message states the cause and the remedy."""
