"""The report files, from every way in. The HTML is read in headless Chromium."""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from playwright.sync_api import sync_playwright

from retryproof.cli import main
from retryproof.model.history import Violation
from retryproof.report.files import FORMATS, write_reports
from retryproof.search.findings import Counterexample, Finding
from retryproof.simulation.journal import Entry

FIXTURES = Path(__file__).parents[1] / "chaos" / "fixtures"
RACY = "retryproof.cli.templates.double_refund:Refunds"
ALL_FORMATS = [word for name in FORMATS for word in (f"--{name}", f"out/report.{name}")]
HOSTILE = '</code><img src="x.png"><script>document.title = 1</script> ``` | ]]> \x1b\x00\ud800'
CONTRAST = """() => {
    const light = (colour) => {
        const [r, g, b] = colour.match(/[\\d.]+/g).map((it) => ((it / 255 + .055) / 1.055) ** 2.4);
        return .2126 * r + .7152 * g + .0722 * b + .05;
    };
    const behind = (it) => {
        const colour = getComputedStyle(it).backgroundColor;
        return colour === "rgba(0, 0, 0, 0)" ? behind(it.parentElement) : colour;
    };
    const texts = [...document.querySelectorAll("body *")].filter((it) => it.innerText);
    const ratios = texts.map((it) => light(getComputedStyle(it).color) / light(behind(it)));
    return [Math.min(...ratios.map((it) => Math.max(it, 1 / it))), light(behind(document.body))];
}"""


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def view():
    # Not shared between tests: Playwright keeps an event loop running in this thread.
    with sync_playwright() as playwright:
        options = ["--disable-background-networking"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=options)

        def open_page(**settings):
            page, requests = browser.new_page(offline=True, **settings), []
            page.on("request", lambda request: requests.append(request.url))
            page.goto(address := Path("out/report.html").resolve().as_uri())
            assert requests == [address]
            return page

        yield open_page
        browser.close()


def texts(page, selector):
    return [" ".join(it.split()) for it in page.locator(selector).all_text_contents()]


def gates(page):
    rows = page.locator("#gates tbody tr").all_inner_texts()
    return {name: rest for name, *rest in map(str.split, rows)}


def write(journal, message="one operation made 2 effects", name="Store", dsn=None):
    example = Counterexample("runs", Violation("one_effect", message), (), journal, [])
    finding = Finding(name, f"store.py:{name}", "sqlite", "runs", counterexample=example)
    finding.tally.logged_steps.update(attributable=8, attributed=7)
    doubtful = Finding(name, f"store.py:{name}", "sqlite", "keys", doubt=message)
    paths = {name: f"out/report.{name}" for name in FORMATS}
    write_reports(paths, [finding, doubtful], {"verdict": "fail"}, dsn)


def test_certify_and_replay_show_the_counterexample(view):
    assert main(["certify", RACY, "--seed", "1", *ALL_FORMATS]) == 1
    page = view()
    assert texts(page, ".verdict") == ["FAIL"]
    assert gates(page)["idempotency"] == ["fail"]
    assert texts(page, "th.lane") == ["worker A", "worker B", "store", "provider"]
    (breach,) = texts(page, "tr.breach")
    for part in ("COMMIT", "double_refund.py:", "with self.db:", "+ seen (", "made 2 effects"):
        assert part in breach
    assert "raise KeyConflict never ran" in page.locator("#unreached").inner_text().replace(
        "\t", " "
    )
    suites = ElementTree.parse("out/report.junit").getroot()
    assert suites.get("failures") == "1"
    assert "COMMIT" in suites.find(".//failure[@type='idempotency']").text
    assert "| `idempotency` | **fail** |" in Path("out/report.markdown").read_text()

    (command,) = texts(page, ".command")
    shutil.rmtree("out")
    assert main([*command.split()[1:], *ALL_FORMATS]) == 1
    assert texts(view(), "tr.breach") == [breach]


def test_a_control_shows_its_timeline_spans_and_edges(view):
    assert main(["run", str(FIXTURES / "new-key-control.yaml"), *ALL_FORMATS]) == 1
    page = view()
    assert gates(page)["idempotency"] == ["fail"]
    assert texts(page, "th.lane") == ["worker A", "store", "provider", "approver"]
    assert any("committed, reply lost" in it for it in texts(page, "tr.fault"))
    assert len(texts(page, "tr.clock")) == 1
    assert "effect 2" in texts(page, "tr.breach")[-1]
    assert "breach" not in page.locator("tr.step").last.get_attribute("class")
    assert texts(page, ".spans > li > ul > li > ul") == ["effect"]
    assert len(texts(page, ".edge.reached")) == 4
    assert "PENDING -> WAITING_APPROVAL: 0" in texts(page, ".edge.missed")


def test_a_decision_comes_from_the_approvers_lane(view):
    assert main(["run", str(FIXTURES / "approval-resume.yaml"), *ALL_FORMATS]) == 0
    spoken = texts(view(), ".spoken")
    assert "approver to worker A:" in spoken
    assert any(it.startswith("worker A to") and "approver" in it for it in spoken)


def test_a_thousand_steps_are_readable_by_keyboard_in_light_and_dark(view):
    journal = [Entry(0, "AB"[n % 2], "statement", f"SELECT {n}") for n in range(997)]
    journal += [
        Entry(0, "A", "statement", "UPDATE", fault="store_reply_lost", plan_step=0, added=("x",)),
        Entry(0, "B", "wait", "waits for a lock"),
        Entry(90, "", "time", ""),
        Entry(90, "B", "statement", "COMMIT", removed=("x",)),
    ]
    write(journal)
    page = view()
    assert page.locator("tr.step").count() == 1000
    assert texts(page, ".tag") == ["lock wait", "plan step 0", "fault", "clock"]
    assert "attribution coverage (%)87.5" in texts(page, ".figures div")
    for _ in range(12):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.textContent").startswith("Step 1000 breaks"):
            break
    page.keyboard.press("Enter")
    assert page.evaluate("document.activeElement.matches('tr.breach')")
    assert 0 <= page.locator("tr.breach").bounding_box()["y"] < page.viewport_size["height"]
    assert page.locator("th.lane").first.bounding_box()["y"] >= 0
    page.locator(".brief").press("Space")
    assert page.locator("tr.step:visible").count() == 12

    write(journal[-6:])
    (light, bright), (dark, dim) = (
        view(color_scheme=it).evaluate(CONTRAST) for it in ("light", "dark")
    )
    assert min(light, dark) >= 4.5 and bright > 10 * dim
    assert view(viewport={"width": 400, "height": 800}).evaluate("document.body.scrollWidth") <= 400


def test_users_text_stays_text(view):
    write([Entry(0, "A", "statement", HOSTILE, added=(HOSTILE,))], HOSTILE, HOSTILE)
    page = view()
    assert page.locator("img, script").count() == 0
    assert texts(page, "tr.step .what > code")[0].startswith(HOSTILE[:-3])
    assert HOSTILE[:-3] in ElementTree.parse("out/report.junit").find(".//failure").get("message")
    markdown = Path("out/report.markdown").read_text()
    assert "<" not in re.sub(r"(?s)(`+)(?!`).*?(?<!`)\1(?!`)", "", markdown)


def test_no_password_appears():
    said = [
        "connect('postgresql://app:" + "hunter-one" * 9 + "@db/app')",
        "redis://:hunter-two@db host=db password='hunter three' ?password=hunter4&a=b",
        "failed for hunter/five",
    ]
    journal = [Entry(0, "A", "statement", text, added=(text,)) for text in said]
    write(journal, " ".join(said), dsn="postgresql://app:hunter%2Ffive@db/app")
    for name in FORMATS:
        text = Path(f"out/report.{name}").read_text()
        assert "hunter" not in text and "postgresql://app:***@db/app" in text


def test_a_file_that_cannot_be_written_is_a_usage_error(capsys):
    assert main(["run", str(FIXTURES / "happy-path.yaml"), "--html", "."]) == 2
    assert "cannot be written" in capsys.readouterr().err


def run_pytest(source, *options):
    Path("test_it.py").write_text(source)
    command = [sys.executable, "-m", "pytest", "-q", *options]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def test_pytest_gathers_the_findings_of_xdist_workers(view):
    source = f"""from retryproof import certification, fixture_tests
test_matrix = fixture_tests({str(FIXTURES)!r}, ["sqlite"])
test_racy = certification({RACY!r})
"""
    files = ("--chaos-html=out/report.html", "--chaos-markdown=out/report.md")
    assert run_pytest(source, "-n2", "-k", "matrix or exhaustive", *files).returncode == 1
    page = view()
    assert gates(page)["idempotency"] == ["fail", "pass"]
    assert page.locator("#faults a").count() == len(list(FIXTURES.glob("*.yaml")))
    assert page.locator("#runs tr.step:visible").count() == 0
    page.locator("#faults a").first.press("Enter")
    assert page.locator("#runs tr.step:visible").count() > 0
    assert "## retryproof: FAIL" in Path("out/report.md").read_text()


def test_a_test_that_gives_no_verdict_spoils_the_pass():
    shutil.copy(FIXTURES / "happy-path.yaml", ".")
    Path("typo.yaml").write_text("fixture_idd: typo")
    source = "from retryproof import fixture_tests\ntest = fixture_tests('.', ['memory'])"
    run_pytest(source, "--chaos-markdown=report.md")
    text = Path("report.md").read_text()
    assert "INCONCLUSIVE" in text and "typo] ended without a verdict" in text


def test_the_plugin_loads_nothing_for_a_run_that_does_not_use_it():
    source = """import sys
def test():
    assert [it for it in sys.modules if it.startswith("retryproof.")] == ["retryproof.plugin"]
"""
    assert run_pytest(source).returncode == 0
