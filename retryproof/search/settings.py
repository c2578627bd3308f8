"""How hard to search, and where."""

import secrets
from collections.abc import Callable
from pathlib import Path

from attrs import field, frozen
from attrs.converters import optional

from retryproof.errors import UsageError, unknown
from retryproof.search.scenarios import Bounds

EXAMPLES = {"quick": 12, "default": 80, "thorough": 1000}
"""For the key machine under each profile. Every machine has a share of this."""
REGRESSIONS = Path("chaos", "regressions")


def new_seed() -> int:
    return secrets.randbelow(1_000_000)


@frozen(kw_only=True)
class Settings:
    profile: str = "default"
    seed: int = field(factory=new_seed)
    exhaustive: Bounds | None = None
    """If set, only the exhaustive search runs, within these bounds."""
    postgres_dsn: str | None = field(default=None, repr=False)
    regressions: Path | None = field(default=REGRESSIONS, converter=optional(Path))
    """Where counterexamples are saved, if anywhere."""
    progress: Callable[[str], None] = field(default=lambda text: None, repr=False)

    def __attrs_post_init__(self) -> None:
        if self.profile not in EXAMPLES:
            raise UsageError(unknown("profile", self.profile, EXAMPLES))
