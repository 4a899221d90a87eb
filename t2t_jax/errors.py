"""The one exception that stands for a user's mistake rather than a bug."""


class UserError(ValueError):
    """Bad input. The message names the cause and the mend, and is shown without a traceback."""


def require(condition: object, message: str) -> None:
    """Raises `UserError(message)` unless the condition holds."""
    if not condition:
        raise UserError(message)
