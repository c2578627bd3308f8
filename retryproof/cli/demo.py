import inspect
from argparse import Namespace

from retryproof.api import certify
from retryproof.cli.output import working
from retryproof.cli.templates.double_refund import Refunds
from retryproof.report.summary import explain


def run(arguments: Namespace) -> int:
    print("This refund handler looks safe: it checks the key, refunds, and records the key.\n")
    print(inspect.getsource(Refunds.execute))
    with working() as progress:
        certificate = certify(Refunds, regressions=None, progress=progress)
    for finding in certificate.findings:
        if finding.counterexample:
            print(f"retryproof ran it on SQLite, a statement at a time:\n\n{explain(finding)}")
    print("\nTry your own code: `retryproof init` writes an adapter to start from.")
    return int(certificate.verdict != "fail")
