"""The Hypothesis machines. Subclass one to add a rule or an invariant."""

from retryproof.statemachines.approvals import ApprovalMachine
from retryproof.statemachines.base import Machine
from retryproof.statemachines.everything import EverythingMachine
from retryproof.statemachines.keys import KeyMachine, TenantMachine
from retryproof.statemachines.plans import PlanMachine
from retryproof.statemachines.runs import RunMachine

__all__ = [
    "ApprovalMachine",
    "EverythingMachine",
    "KeyMachine",
    "Machine",
    "PlanMachine",
    "RunMachine",
    "TenantMachine",
]
