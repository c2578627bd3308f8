"""What the runner needs from the service that makes its effects."""

from typing import Any, Protocol

from attrs import field, frozen

from retryproof.model.profiles import Profile


@frozen
class Request:
    tenant: str
    key: str
    tool: str
    payload: dict[str, Any]
    run_id: str
    operation: int
    attempt_id: int
    credential: str = field(repr=False)


@frozen
class Reply:
    status: int
    result: Any = None
    deduplicated: bool = False
    retry_after: float = 0.0
    should_retry: bool | None = None


class Provider(Protocol):
    @property
    def profile(self) -> Profile: ...

    def send(self, request: Request) -> Reply:
        """Raises TimeoutError or ConnectionError if no reply comes."""

    def lookup(self, tenant: str, key: str) -> Any:
        """The result of the effect that was made under the key, or None."""
