"""One page that needs no other file, no script and no network."""

import linecache
from collections.abc import Iterator
from typing import Any

import jinja2
from markupsafe import Markup

from retryproof.model.graph import EDGES
from retryproof.model.rules import RULES
from retryproof.report import reach, summary, timeline
from retryproof.report.html import graph, lanes, spans
from retryproof.report.overview import Overview
from retryproof.search.findings import Course, Finding


def render(overview: Overview) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else overview.text(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    by_subject: dict[str, list[Finding]] = {}
    for finding in overview.findings:
        by_subject.setdefault(finding.subject, []).append(finding)
    told = [it for it in overview.findings if it.counterexample or it.course]
    stories = [_story(f"t{number}", finding) for number, finding in enumerate(told, 1)]
    matrix: dict[str, dict[str, list[dict[str, Any]]]] = {}
    for story in sorted(stories, key=lambda it: it["finding"].part):
        if (finding := story["finding"]).fixture:
            matrix.setdefault(finding.part, {}).setdefault(finding.subject, []).append(story)
    return environment.get_template("page.html").render(
        overview=overview,
        failures=[story for story in stories if story["example"]],
        others=[story for story in stories if not story["example"]],
        matrix=matrix,
        faults={subject: summary.total(own).faults for subject, own in by_subject.items()},
        graph=graph.draw(overview.tally.edges) if overview.tally.edges else None,
        edge_count=len(EDGES),
        unreached={
            subject: list(_unreached(overview, own))
            for subject, own in by_subject.items()
            if any(finding.arcs for finding in own)
        },
    )


def _story(anchor: str, finding: Finding) -> dict[str, Any]:
    example, course = finding.counterexample, finding.course
    if course is None:
        assert example
        ending = (len(example.journal), example.violation)
        course = Course(example.journal, example.spans, [ending])
    return {
        "anchor": anchor,
        "finding": finding,
        "example": example,
        "rule": example and RULES[example.violation.rule],
        "chart": lanes.chart(course, finding.world),
        "traces": spans.trees(course.spans),
        "replay": timeline.replay_command(finding) if example and example.path else "",
    }


def _unreached(overview: Overview, findings: list[Finding]) -> Iterator[dict[str, Any]]:
    # A certificate knows the class, and so lists the methods that were never entered too.
    files = overview.report.get("unreached")
    for file in reach.unreached(set(), findings) if files is None else files:
        places = [(line, "never ran") for line in file["lines"]]
        for start, end in file["branches"]:
            places.append(
                (start, f"never went to line {end}" if end > 0 else "never returned here")
            )
        lines = [(n, linecache.getline(file["file"], n).strip(), why) for n, why in sorted(places)]
        yield {"file": file["file"], "lines": lines}
