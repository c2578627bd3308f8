"""One seed of `bench/detection`."""

import pytest

from retryproof import certify
from retryproof.model import rules

from .catalogue import runs, stores, trials

DEFECTS = stores.DEFECTS + runs.DEFECTS


@pytest.mark.parametrize("defect", DEFECTS, ids=lambda defect: defect.broken.__name__)
def test_a_defect_is_generated_and_its_regression_tells_it_from_its_twin(defect, tmp_path):
    finding = trials.find(defect.broken, seed=1)
    assert finding, "not found"
    steps, shown = trials.lengths(finding)
    assert shown <= 12 and steps <= 40
    assert finding.counterexample.violation.rule in rules.RULES
    assert trials.replays(defect, finding, tmp_path) == ("fail", "pass")


@pytest.mark.parametrize("adapter", stores.CORRECT, ids=lambda adapter: adapter.__name__)
def test_a_correct_store_certifies(adapter):
    certificate = certify(adapter, profile="quick", seed=1, regressions=None)
    assert certificate.verdict == "pass", str(certificate)
    search = certificate.findings[0].search
    assert search["exhausted"] or search["switches"] >= 2
