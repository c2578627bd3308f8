"""What the report files have in common: the findings in a fixed order, and their totals."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from attrs import evolve, frozen

from retryproof.model.graph import EDGES, edge_name
from retryproof.report import summary, timeline
from retryproof.search.findings import Finding
from retryproof.worlds.tally import Tally

_FACTS = (
    *("adapter", "backend", "promise", "lease", "ttl", "profile", "seed", "grader_version"),
    *("confirmed", "processes", "kills"),
)


@frozen
class Overview:
    findings: list[Finding]
    report: Mapping[str, Any]
    tally: Tally
    hide: Callable[[str], str]

    @classmethod
    def of(
        cls, findings: Iterable[Finding], report: Mapping[str, Any], hide: Callable[[str], str]
    ) -> "Overview":
        ordered = sorted(findings, key=lambda it: (it.subject, it.target, it.part))
        # Two adapters may have one name, and must not share a column.
        homes = {it.subject: it.target for it in ordered}
        shared = {it.subject for it in ordered if homes[it.subject] != it.target}
        named = [evolve(it, subject=it.target) if it.subject in shared else it for it in ordered]
        return cls(named, report, summary.total(named), hide)

    @property
    def verdict(self) -> str:
        return str(self.report["verdict"])

    @property
    def stores(self) -> dict[str, str]:
        return {finding.subject: finding.store for finding in self.findings}

    @property
    def gates(self) -> dict[str, dict[str, str]]:
        """By gate, and then by subject. A fixture that is run alone shows its own results."""
        table = summary.gates_by_subject(self.findings)
        if "fixture_id" in self.report:
            table = dict.fromkeys(table, self.report["gates"])
        names = dict.fromkeys(gate for gates in table.values() for gate in gates)
        return {
            gate: {subject: table[subject].get(gate, "not-applicable") for subject in self.stores}
            for gate in names
        }

    @property
    def failures(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.counterexample]

    @property
    def doubts(self) -> list[str]:
        own = (f"{it.subject}, {it.part}: {it.doubt}" for it in self.findings if it.doubt)
        return [*own, *self.report.get("gaps", ())]

    @property
    def missed_edges(self) -> list[str]:
        return [name for edge in EDGES if not self.tally.edges[name := edge_name(*edge)]]

    @property
    def headline(self) -> str:
        checks, failed = len(self.findings), len(self.failures)
        if self.verdict == "fail" and not failed:
            return "A control, failing as it expects"
        if checks == 1:
            only = self.findings[0]
            example = only.counterexample
            return f"{only.subject}: {example.violation.message if example else only.part}"
        count = f"{checks:,} check{'s' * (checks != 1)}"
        if failed:
            return f"{failed:,} of {count} failed"
        return f"{count} passed" if self.verdict == "pass" else f"{count}, with open questions"

    @property
    def facts(self) -> dict[str, str]:
        """How the run was made."""
        given = {name.replace("_", " "): self.report.get(name) for name in _FACTS}
        effort = {"examples": f"{self.tally.examples:,}", "steps": f"{self.tally.steps:,}"}
        return {name: str(it) for name, it in given.items() if it is not None} | effort

    @property
    def bounds(self) -> list[str]:
        searched = (it for it in self.findings if it.search and "bounds" in it.search)
        return [f"{it.subject} {summary.describe_search(it)}" for it in searched]

    @property
    def waivers(self) -> dict[str, str]:
        return dict(self.report.get("waivers", {}))

    @property
    def plan_figures(self) -> dict[str, str]:
        figures = self.tally.plan_figures().items()
        return {label: f"{number:,.3f}".rstrip("0").rstrip(".") for label, number in figures}

    def text(self, value: object) -> str:
        """Users' text on one line, with no password and no character that cannot be seen."""
        text = self.hide(str(value))
        return text if text.isprintable() else timeline.printable(text)

    def explain(self, finding: Finding) -> str:
        """As on a terminal. Steps are cut short there, so passwords have to go first."""
        if example := finding.counterexample:
            journal = [evolve(entry, text=self.hide(entry.text)) for entry in example.journal]
            finding = evolve(finding, counterexample=evolve(example, journal=journal))
        return "\n".join(map(self.text, summary.explain(finding).split("\n")))
