"""The payment service, as an agent's tool sees it."""

import asyncio
from typing import TYPE_CHECKING, Any

from retryproof.errors import UsageError
from retryproof.model.policy import Outcome, classify
from retryproof.runner.provider import Reply
from retryproof.simulation.tasks import here

if TYPE_CHECKING:
    from retryproof.worlds.refunds import RefundService


class ProviderError(Exception):
    """A reply with an error status."""

    def __init__(self, status: int, retry_after: float = 0.0, retryable: bool = False) -> None:
        super().__init__(status, retry_after, retryable)
        self.status, self.retry_after, self.retryable = status, retry_after, retryable

    def __str__(self) -> str:
        return f"the provider answered {self.status}"


class Provider:
    """It holds no state, so it can be kept anywhere."""

    token = "sk-credential-of-the-simulated-provider"
    """Stands for an API key. It must reach neither the agent's store nor its spans."""

    @property
    def url(self) -> str:
        from retryproof.agents import endpoint

        return endpoint.url()

    def refund(self, payload: dict[str, Any], key: str | None = None) -> Any:
        """Raises ProviderError, or TimeoutError or ConnectionError if no reply comes."""
        return _result(service().refund(payload, key))

    def lookup(self, key: str) -> Any:
        """The result of the refund that was made under the key, or None."""
        return service().find(key)

    async def arefund(self, payload: dict[str, Any], key: str | None = None) -> Any:
        return await asyncio.to_thread(self.refund, payload, key)

    async def alookup(self, key: str) -> Any:
        return await asyncio.to_thread(self.lookup, key)


def service() -> "RefundService":
    """That of the example which the calling thread is part of."""
    found: RefundService | None = here.task.process.own.get(Provider) if here.task else None
    if found is None:
        raise UsageError("env.provider was called outside a run")
    return found


def _result(reply: Reply) -> Any:
    outcome = classify(reply.status, reply.should_retry)
    if outcome is Outcome.HAPPENED:
        return dict(reply.result)
    retryable = outcome in (Outcome.TRANSIENT, Outcome.UNKNOWN)
    raise ProviderError(reply.status, reply.retry_after, retryable)
