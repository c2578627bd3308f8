"""The runs that a staging check submits, and what the people who approve them will say."""

import random
from collections.abc import Iterator

from attrs import frozen

from retryproof.model.policy import RetryPolicy
from retryproof.runner.run import Call

POLICY = RetryPolicy(attempts=6, backoff=0.01, deadline=600.0)
CREDENTIAL = "credential-of-the-staging-provider"
_ANSWERS = ((True,), (True, True), (False,), (True, False), (False, True))


@frozen
class Order:
    tenant: str
    run_id: str
    calls: tuple[Call, ...]
    last_answers: tuple[bool, ...]
    """What is said, all at once, about the last call. The calls before it are approved."""

    @property
    def name(self) -> str:
        return f"{self.tenant}/{self.run_id}"

    def answers(self, operation: int) -> tuple[bool, ...]:
        return self.last_answers if operation == len(self.calls) - 1 else (True,)


def orders(operations: int, seed: int) -> Iterator[Order]:
    """Only a run's last call may be refused or invalid, so that every operation gets its turn.

    Two tenants use the same run ids, and many operations have equal payloads.
    """
    chance, number = random.Random(seed), 0
    while operations:
        size = min(chance.choice((1, 1, 2, 3)), operations)
        amounts = [chance.randint(1, 20) for _ in range(size)]
        if chance.random() < 0.04:
            amounts[-1] = -1
        calls = (Call("refund", {"amount_in_cents": it}, chance.random() < 0.4) for it in amounts)
        [answers] = chance.choices(_ANSWERS, (5, 1, 2, 1, 1))
        yield Order(("acme", "globex")[number % 2], f"run-{number // 2}", tuple(calls), answers)
        operations, number = operations - size, number + 1
