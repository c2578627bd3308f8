"""All of it together: several runs at once, and the adapter's own `execute` as their provider."""

from retryproof.statemachines.approvals import ApprovalMachine
from retryproof.statemachines.base import WORKERS, story
from retryproof.statemachines.runs import STORMY, RunMachine
from retryproof.worlds.tally import Tally


class EverythingMachine(ApprovalMachine):
    effort = 0.25
    providers = ("store", "store", "store", *RunMachine.providers)
    approvals = ("pending", "approved", "approved", "rejected", "not_required")
    provider_misbehaves = RunMachine.provider_misbehaves
    worker_stalls = RunMachine.worker_stalls
    run_is_delivered_twice = RunMachine.run_is_delivered_twice

    def require(self, tally: Tally) -> None:
        tally.situations.setdefault("two runs are at work at once", 0)

    @story
    def runs_overlap(self) -> None:
        for _ in range(self.random.choice((2, 3))):
            self.start_run()
        working = {worker.subject for worker in self.world.workers.values() if worker.job}
        self.world.tally.situations["two runs are at work at once"] += len(working) > 1
        self.drive(list(WORKERS), STORMY, most=self.some_steps() * 3)
        self.drive([*WORKERS, *self.decide(1)], STORMY)
