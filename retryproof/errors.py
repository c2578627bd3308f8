"""The ways in which a check ends without a pass or a fail."""

import difflib
from collections.abc import Iterable


class UsageError(Exception):
    """Bad input, or an adapter that misuses the interface."""


class Unavailable(UsageError):
    """A backend's server is not installed. The message says how to get it."""


class Inconclusive(Exception):
    """The code under test cannot be judged: it hangs, exits or differs between runs."""


def unknown(what: str, name: object, valid: Iterable[str]) -> str:
    """The message for a name that is not one of `valid`."""
    names = sorted(valid)
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1, cutoff=0)
    hint = f"; did you mean {nearest[0]!r}? Valid: {', '.join(names)}" if nearest else ""
    return f"unknown {what} {name!r}{hint}"
