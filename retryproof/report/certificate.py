"""The verdict on one adapter, with everything that it rests on."""

import platform
from collections.abc import Iterator
from functools import cached_property
from importlib import metadata
from typing import Any

from attrs import define

from retryproof.agents import Agent
from retryproof.interface import FACETS, implements
from retryproof.model import rules
from retryproof.report import reach, timeline
from retryproof.report.summary import counts, describe_search, explain, total
from retryproof.search.findings import Finding, overall
from retryproof.search.settings import Settings
from retryproof.search.subjects import Subject, adapter_of, target_of

FORMAT_VERSION = 1
_FACET_WORDS = {"pass": "passed", "fail": "failed", "not-applicable": "not checked"}
_UNSEEN_IN_AGENTS = ("graph_edges", "attempts_logged")
"""An agent shows neither its states nor its log, though their gates judge other things."""


@define(slots=False)
class Certificate:
    subject: Subject
    settings: Settings
    findings: list[Finding]

    @property
    def verdict(self) -> str:
        """`pass`, `fail` or `inconclusive`."""
        return overall(finding.verdict for finding in self.findings)

    def to_json(self) -> dict[str, Any]:
        adapter, tally = adapter_of(self.subject), total(self.findings)
        searches = [{"part": it.part, **it.search} for it in self.findings if it.search]
        exhaustive = {
            "exhausted": bool(searches) and all(search["exhausted"] for search in searches),
            "executions": sum(search["executions"] for search in searches),
            "states": sum(search["states"] for search in searches),
        }
        return {
            "format": FORMAT_VERSION,
            "verdict": self.verdict,
            "adapter": target_of(self.subject),
            "backend": adapter.backend,
            **{name: getattr(adapter, name) for name in ("promise", "lease", "ttl")},
            **({"provider": adapter.provider} if issubclass(adapter, Agent) else {}),
            "versions": self._versions,
            "profile": self.settings.profile,
            "seed": self.settings.seed,
            "rules": self._rules(),
            "facets": self._facets(),
            "waivers": dict(adapter.waive),
            **exhaustive,
            "searches": searches,
            **tally.to_json(),
            "unreached": self._unreached,
            "inconclusive": self._doubts(),
            "failures": [describe_failure(it) for it in self.findings if it.counterexample],
        }

    def __str__(self) -> str:
        failures = (explain(finding) for finding in self.findings if finding.counterexample)
        return "\n\n".join(["\n".join(map(timeline.printable, self._lines())), *failures])

    def _lines(self) -> Iterator[str]:
        facts = self.to_json()
        limits = [f"{name} {facts[name]:g} s" for name in ("lease", "ttl") if facts[name]]
        limits += [f"{facts['provider']} provider"] if "provider" in facts else []
        promise = ", ".join([f"{facts['promise']} on {facts['backend']}", *limits])
        yield f"{self.verdict.upper()}  {facts['adapter']}  ({promise})"
        by_result: dict[str, list[str]] = {}
        for name, result in facts["rules"].items():
            by_result.setdefault(result, []).append(name)
        by_result.pop("not-applicable", None)
        effort = f"{facts['examples']:,} examples, {facts['steps']:,} steps"
        sections = {
            "doubt": facts["inconclusive"],
            "rules": [f"{result}: {', '.join(names)}" for result, names in by_result.items()],
            "waived": [f"{rule}: {reason}" for rule, reason in facts["waivers"].items()],
            "facets": [", ".join(f"{name} {it}" for name, it in facts["facets"].items())],
            "search": [f"{effort}, profile {facts['profile']}, seed {facts['seed']}"],
            "bounds": [describe_search(it) for it in self.findings if it.search],
            "faults": [counts(facts["faults"]) or "none"],
            "notes": [f"{note} ({count} times)" for note, count in facts["notes"].items()],
            "unreached": [reach.describe(file) for file in facts["unreached"]],
            "versions": [", ".join(f"{name} {it}" for name, it in facts["versions"].items())],
        }
        yield from timeline.labelled(sections)

    def _doubts(self) -> list[str]:
        return [f"{finding.part}: {finding.doubt}" for finding in self.findings if finding.doubt]

    def _rules(self) -> dict[str, str]:
        """A search stops at its first failure, which leaves the other rules open."""
        adapter = adapter_of(self.subject)
        broken = {it.counterexample.violation.rule for it in self.findings if it.counterexample}
        results = {}
        for name, rule in rules.RULES.items():
            concerned = [it for it in self.findings if name in rules.BY_WORLD[it.world]]
            if issubclass(adapter, Agent) and name in _UNSEEN_IN_AGENTS:
                concerned = []
            judged = any(finding.tally.gates[rule.gate] for finding in concerned)
            finished = all(finding.verdict == "pass" for finding in concerned)
            unbroken = "inconclusive" if not finished else "pass" if judged else "not-applicable"
            results[name] = "waived" if name in adapter.waive else unbroken
        return results | dict.fromkeys(broken, "fail")

    def _facets(self) -> dict[str, str]:
        adapter, results = adapter_of(self.subject), {}
        if issubclass(adapter, Agent):
            facets = {"runs": True, "approvals": adapter.approvals}
        else:
            facets = {"keys": True} | {facet: implements(adapter, facet) for facet in FACETS}
        for facet, has_it in facets.items():
            verdict = overall(it.verdict for it in self.findings if it.facet == facet)
            results[facet] = _FACET_WORDS.get(verdict, verdict) if has_it else "not implemented"
        return results

    @cached_property
    def _unreached(self) -> list[dict[str, Any]]:
        return reach.unreached(reach.methods_of(adapter_of(self.subject)), self.findings)

    @cached_property
    def _versions(self) -> dict[str, str]:
        versions = {
            "adapter": reach.source_hash(self.findings),
            "Python": platform.python_version(),
        }
        versions.update(it.version.partition(" ")[::2] for it in self.findings if it.version)
        packages = {"retryproof"}.union(*(finding.libraries for finding in self.findings))
        for package in sorted(packages):
            try:
                versions[package] = metadata.version(package)
            except metadata.PackageNotFoundError:
                for name in metadata.packages_distributions().get(package, ()):
                    versions[name] = metadata.version(name)
        return versions


def describe_failure(finding: Finding) -> dict[str, Any]:
    example = finding.counterexample
    assert example
    rule = rules.RULES[example.violation.rule]
    return {
        "rule": example.violation.rule,
        "gate": rule.gate,
        "message": example.violation.message,
        "meaning": rule.meaning,
        "fix": rule.fix,
        "part": finding.part,
        "timeline": timeline.render(finding).splitlines(),
        "regression": example.path and str(example.path),
    }
