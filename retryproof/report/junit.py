"""JUnit XML: a suite for each adapter, and a case for each part of its check."""

from itertools import groupby
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from retryproof.report.overview import Overview
from retryproof.search.findings import Finding


def render(overview: Overview) -> str:
    root = Element("testsuites", _counts(overview.findings), name="retryproof")
    for subject, group in groupby(overview.findings, lambda it: overview.text(it.subject)):
        findings = list(group)
        suite = SubElement(root, "testsuite", _counts(findings), name=subject, skipped="0")
        properties = SubElement(suite, "properties")
        for name, value in overview.facts.items():
            SubElement(properties, "property", name=name, value=overview.text(value))
        for finding in findings:
            case = SubElement(
                suite, "testcase", classname=subject, name=overview.text(finding.part)
            )
            if finding.verdict != "pass":
                example = finding.counterexample
                message = overview.text(example.violation.message if example else finding.doubt)
                tag, kind = ("failure", example.gate) if example else ("error", "inconclusive")
                SubElement(case, tag, message=message, type=kind).text = overview.explain(finding)
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _counts(findings: list[Finding]) -> dict[str, str]:
    verdicts = [finding.verdict for finding in findings]
    return {
        "tests": str(len(verdicts)),
        "failures": str(verdicts.count("fail")),
        "errors": str(verdicts.count("inconclusive")),
    }
