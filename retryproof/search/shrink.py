"""Make a failing schedule as short and as plain as it can be while it fails the same gate."""

import itertools
import json
from collections.abc import Callable, Iterator
from typing import Any

from retryproof.errors import Inconclusive
from retryproof.model.rules import RULES
from retryproof.search.trial import Failure, failure_of, play
from retryproof.worlds.actions import Action, Schedule
from retryproof.worlds.base import COMMON_ACTIONS, MakeWorld

_MOST_TRIALS = 1500
_PLAIN: dict[str, tuple[Any, ...]] = {
    "key": ("k", "K", "k "),
    "payload": ({"amount": 1}, {"amount": 2}),
    "policy": ({},),
}


def shrink(make: MakeWorld, failure: Failure) -> Failure:
    best, tried = failure, {failure.schedule}

    def improves(candidate: Schedule) -> bool:
        nonlocal best
        if candidate in tried or len(tried) > _MOST_TRIALS:
            return False
        tried.add(candidate)
        try:
            found = failure_of(play(make, candidate))
        except Inconclusive:  # Another problem, which must not hide this one.
            return False
        if found and _gate(found) == _gate(best) and _size(found) < _size(best):
            best = found
            return True
        return False

    previous = None
    while best is not previous:
        previous = best
        for candidates in _PASSES:
            while any(map(improves, candidates(best.schedule))):
                pass
    return best


def _gate(failure: Failure) -> str:
    return RULES[failure.violation.rule].gate


def _size(failure: Failure) -> tuple[object, ...]:
    schedule = failure.schedule
    faults = sum(bool(action.injects or action.fault) for action in schedule)
    workers = [action.worker for action in schedule if action.worker]
    switches = sum(one != other for one, other in itertools.pairwise(workers))
    jobs = sum(action.do != "step" for action in schedule)
    text = sum(len(action.data) + (not action.data.isascii()) for action in schedule)
    data = [action.data.swapcase() for action in schedule]  # Lower case first.
    return jobs + faults, failure.steps, switches, len(schedule), text, workers, data


def _jobs(schedule: Schedule) -> list[int]:
    """For each action, the index of the action that gave its worker the job."""
    current: dict[str, int] = {}
    owners = []
    for index, action in enumerate(schedule):
        if action.do not in COMMON_ACTIONS or action.worker not in current or not action.worker:
            current[action.worker] = index
        owners.append(current[action.worker])
    return owners


def _without_subjects(schedule: Schedule) -> Iterator[Schedule]:
    """Keep only one key or run, or drop one."""
    jobs = [schedule[index].arguments for index in _jobs(schedule)]
    subjects = [job.get("key", job.get("run")) for job in jobs]
    pairs = list(zip(schedule, subjects, strict=True))
    for subject in dict.fromkeys(reversed(subjects)):
        yield tuple(action for action, its in pairs if its in (subject, None))
    for subject in dict.fromkeys(subjects):
        yield tuple(action for action, its in pairs if its != subject)


def _without_jobs(schedule: Schedule) -> Iterator[Schedule]:
    jobs = _jobs(schedule)
    for job in dict.fromkeys(jobs):
        yield tuple(action for action, its in zip(schedule, jobs, strict=True) if its != job)


def _without_faults(schedule: Schedule) -> Iterator[Schedule]:
    for index, action in enumerate(schedule):
        if action.do == "crash":
            yield _splice(schedule, index, 1)
        elif action.fault:
            yield _splice(schedule, index, 1, action._replace(fault=None))


def _without_steps(schedule: Schedule) -> Iterator[Schedule]:
    for start, run in reversed(_turns(schedule)):
        steps = [index for index, action in enumerate(run) if action.do == "step"]
        for count in dict.fromkeys((len(steps), len(steps) // 2, 1)) if steps else ():
            yield _splice(schedule, start + steps[0], count)


def _with_fewer_switches(schedule: Schedule) -> Iterator[Schedule]:
    """Move a worker's turn to join its previous or its next."""
    turns = _turns(schedule)
    for position, (start, run) in enumerate(turns):
        for other, following in turns[position + 1 :]:
            if following[0].worker == run[0].worker:
                before, between = schedule[:start], schedule[start + len(run) : other]
                after = schedule[other + len(following) :]
                yield before + run + following + between + after
                yield before + between + run + following + after
                break


def _with_one_jump(schedule: Schedule) -> Iterator[Schedule]:
    jumps = [index for index, action in enumerate(schedule) if action.do == "advance"]
    for one, other in itertools.pairwise(jumps):
        both = Action("advance", seconds=schedule[one].seconds + schedule[other].seconds)
        yield _splice(_splice(schedule, other, 1), one, 1, both)
        yield _splice(_splice(schedule, other, 1, both), one, 1)


def _with_plain_data(schedule: Schedule) -> Iterator[Schedule]:
    for field, plain in _PLAIN.items():
        values = (json.dumps(it.arguments[field]) for it in schedule if field in it.arguments)
        texts = list(dict.fromkeys(values))
        for chosen, value in itertools.product([texts, *([text] for text in texts)], plain):
            yield tuple(_replace(action, field, chosen, value) for action in schedule)
    yield tuple(
        _without(action, "tenant") if action.do == "call" else action for action in schedule
    )
    for data in dict.fromkeys(action.data for action in schedule if action.do == "start"):
        calls = json.loads(data)["calls"]
        for fewer in itertools.combinations(calls, len(calls) - 1) if calls[1:] else ():
            shorter = json.dumps(json.loads(data) | {"calls": fewer})
            yield tuple(it._replace(data=shorter) if it.data == data else it for it in schedule)


def _with_workers_in_order(schedule: Schedule) -> Iterator[Schedule]:
    used = dict.fromkeys(action.worker for action in schedule if len(action.worker) == 1)
    names = dict(zip(used, sorted(used) if "Z" in used else "ABCDEFGH", strict=False))
    yield tuple(
        action._replace(worker=names.get(action.worker, action.worker)) for action in schedule
    )


def _turns(schedule: Schedule) -> list[tuple[int, Schedule]]:
    groups = itertools.groupby(enumerate(schedule), lambda pair: pair[1].worker)
    return [(run[0][0], tuple(it for _, it in run)) for run in (list(run) for _, run in groups)]


def _splice(schedule: Schedule, start: int, count: int, *new: Action) -> Schedule:
    return (*schedule[:start], *new, *schedule[start + count :])


def _replace(action: Action, field: str, texts: list[str], value: Any) -> Action:
    arguments = action.arguments
    if field not in arguments or json.dumps(arguments[field]) not in texts:
        return action
    return action._replace(data=json.dumps(arguments | {field: value}))


def _without(action: Action, field: str) -> Action:
    kept = {name: value for name, value in action.arguments.items() if name != field}
    return action._replace(data=json.dumps(kept))


_PASSES: tuple[Callable[[Schedule], Iterator[Schedule]], ...] = (
    _without_subjects,
    _without_jobs,
    _without_faults,
    _with_one_jump,
    _with_fewer_switches,
    _without_steps,
    _with_plain_data,
    _with_workers_in_order,
)
