"""An agent's runs as they look from outside, and the provider that they call.

An agent names no operation, so each is known by its order, which the agent's requests and its
questions must mention. That holds whatever ids its framework or its model makes up.
"""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from attrs import Factory, define

from retryproof.agents import Provider, Turn
from retryproof.model import history
from retryproof.model.faults import Fault
from retryproof.model.identity import payload_hash
from retryproof.model.policy import Outcome, classify
from retryproof.runner.provider import Reply, Request
from retryproof.simulation.tasks import here
from retryproof.worlds.approver import Question
from retryproof.worlds.provider import SimulatedProvider

if TYPE_CHECKING:
    from retryproof.worlds.agents import AgentWorld

TENANT = "acme"
"""All of an agent's runs share one account with the provider, and so one space of keys."""
_PERMANENT = (Fault.PERMISSION_ERROR, Fault.VALIDATION_ERROR)


@define
class Case:
    """What has been seen of one run."""

    run_id: str
    orders: list[str]
    amounts: list[list[Any]]
    """For each operation: the amount that was requested, then each that an edit gave it."""
    began: float
    started: bool = False
    """Whether a `start` has returned."""
    turn: Turn = Factory(Turn)
    pending: list[Question] = Factory(list)
    reissued: set[Question] = Factory(set)
    """Calls that were approved, went wrong, and were put to the person again."""
    attempts: int = 0
    keys: set[str] = Factory(set)
    answers: dict[int, tuple[tuple[object, ...], Outcome | None]] = Factory(dict)
    """For each operation: the job and thread that last sent it, and what came of that."""
    made: set[int] = Factory(set)
    refused: dict[int, Reply] = Factory(dict)
    troubled: bool = False
    """Whether the provider or the store has failed it."""
    interrupted: bool = False
    """Whether a worker on it has crashed or stalled."""
    contended: bool = False
    """Whether two workers may have been at work on it at once."""

    @property
    def name(self) -> str:
        return f"{TENANT}/{self.run_id}"

    @property
    def finished(self) -> bool:
        return self.turn.output is not None and not self.pending

    def identify(self, arguments: Any) -> tuple[int, str] | None:
        """The operation that the arguments are about, and how its amount is shown."""
        fields = list(_fields("", arguments))
        words = {word for _, value in fields for word in re.findall(r"[\w-]+", str(value))}
        named = [number for number, order in enumerate(self.orders) if order in words]
        exact = [it for it in named if any(value == self.orders[it] for _, value in fields)]
        if len(exact or named) != 1:
            return None
        [operation] = exact or named
        stated = [str(value) for name, value in fields if name == "amount"][:1]
        seen = {re.sub(r"\.0*$", "", it) for it in stated or words}
        known = (str(it) for it in reversed(self.amounts[operation]) if str(it) in seen)
        amount = next(known, stated[0] if stated else None)
        return None if amount is None else (operation, amount)

    def describe(self, operation: int, amount: str) -> str:
        return f"{amount} on {self.orders[operation]}"


class RefundService(SimulatedProvider):
    """A refund that it refuses stays refused, and it never refuses one that it has made."""

    _world: "AgentWorld"

    def refund(self, payload: Any, key: object) -> Reply:
        assert here.task
        world, worker = self._world, self._world.workers[here.task.process.name]
        try:
            payload_hash(payload)
        except ValueError as error:
            raise world.misuse(f"sends the provider a payload that is not JSON: {error}") from None
        case, operation, amount = self._recognise(worker.subject, payload, _text(key))
        if operation in case.answers and _text(key) not in case.keys:
            world.note(worker.name, "state", "sends the refund again, under another key")
        case.keys.add(_text(key))
        job = (worker.process, worker.jobs, here.task)
        sender, outcome = case.answers.get(operation, (job, None))
        # Our own redelivery may come before Retry-After, or race with the storing of a refusal.
        if outcome is Outcome.PERMANENT:
            excused = case.contended and sender != job
        else:
            excused = case.contended or sender[:2] != job[:2]
        if excused:
            world.record(history.RunDisrupted(world.simulation.now, case.name))
        case.attempts += 1
        case.answers[operation] = (job, None)
        tool, sent = f"refund {case.describe(operation, amount)}", {"amount": amount, "as": payload}
        about = (case.run_id, operation, case.attempts, Provider.token)
        try:
            reply = self.send(Request(TENANT, _text(key), tool, sent, *about))
        except OSError:
            case.troubled = True
            raise
        case.answers[operation] = (job, classify(reply.status, reply.should_retry))
        case.troubled |= reply.status >= 300
        return reply

    def find(self, key: object) -> Any:
        result = self.lookup(TENANT, _text(key))
        return dict(result) if result and key else None

    def _recognise(self, subject: str, payload: Any, key: str) -> tuple[Case, int, str]:
        """A worker may take up any run's work, so it counts as the order's latest run's.

        The exception is a worker on an earlier run that sends one of that run's keys again.
        """
        cases = list(self._world.cases.values())
        resent = [case for case in cases if case.name == subject and key in case.keys]
        for case in (*resent, *reversed(cases)):
            if found := case.identify(payload):
                return case, *found
        raise self._world.misuse(
            f"sends the provider {payload!r:.200}, which must hold the order and the amount of "
            "one refund, as the request gave them"
        )

    def _carry(self, request: Request, sent: float, fault: Fault | None) -> Reply | None:
        case = self._world.cases[f"{TENANT}/{request.run_id}"]
        if fault in _PERMANENT and request.operation in case.made:
            fault = None
        reply = super()._carry(request, sent, fault)
        if reply and fault in _PERMANENT:
            case.refused.setdefault(request.operation, reply)
        return reply

    def _serve(self, request: Request, sent: float) -> Reply:
        case = self._world.cases[f"{TENANT}/{request.run_id}"]
        reply = case.refused.get(request.operation) or super()._serve(request, sent)
        if reply.result and not reply.deduplicated:
            case.made.add(request.operation)
        return reply

    def _hash(self, payload: dict[str, Any]) -> str:
        """The provider compares all that was sent, but a person approves only the amount."""
        return str(payload["amount"])


def _text(key: object) -> str:
    return "" if key is None else str(key).strip('"')


def _fields(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Every scalar, with the name that it stands under. JSON text counts as what it encodes."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        with contextlib.suppress(ValueError):
            value = json.loads(value)
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _fields(str(key).lower(), item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _fields(name, item)
    else:
        yield name, value
