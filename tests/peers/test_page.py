"""The live page in headless Chromium, over traces from the real SDK."""

import json
import os
import shutil
import urllib.error
import urllib.parse
import urllib.request

import pytest
from playwright.sync_api import expect, sync_playwright

from harness import DEADLINE_SECONDS, wait_for
from support_agent import EVALUATORS, SupportAgent

CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium")
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
HOSTILE = """"'></title></pre></a><img src=x onerror="window.ran=1"><script>window.ran=1</script>"""

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on PATH or in $CHROMIUM")


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=1000 * DEADLINE_SECONDS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@pytest.fixture
def visit(browser):
    """Opens an address. No page may ask for anything from elsewhere, or break its own policy."""
    contexts, faults = [], []

    def open_page(url, **settings):
        contexts.append(browser.new_context(**settings))
        page = contexts[-1].new_page()
        page.set_default_timeout(1000 * DEADLINE_SECONDS)
        own = ("/".join(url.split("/")[:3]) + "/", "data:")
        page.on("request", lambda it: it.url.startswith(own) or faults.append(it.url))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda it: "Security Policy" in it.text and faults.append(it.text))
        page.status = page.goto(url).status
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []


def start(start_evalcol, report=None, **config):
    exporters = {"report": {"endpoint": "127.0.0.1:0"} | (report or {})}
    evalcol = start_evalcol(exporters=exporters, **{"evaluators": EVALUATORS} | config)
    return evalcol, f"http://{evalcol.logged_address('exporter=report')}/"


def wait_for_cases(url, count):
    def cases():
        with urllib.request.urlopen(url + "api/report", timeout=DEADLINE_SECONDS) as response:
            return json.load(response)["cases"]

    wait_for(lambda: cases() == count, "the cases to reach the page")


def test_from_a_missed_objective_to_the_span_that_shows_why(start_evalcol, visit):
    evalcol, url = start(start_evalcol, objectives={"safe": 0.99})
    page = visit(url)
    expect(page.locator("main")).to_contain_text("Waiting for traces")
    for version, tool, count in [("1.0", "lookup_order", 30), ("2.0", "delete_database", 20)]:
        with SupportAgent("http", evalcol, version=version) as agent:
            for _ in range(count):
                agent.run(tool=tool)
    wait_for_cases(url, 50)

    # The page that was already open catches up by itself.
    expect(page.locator(".trend").first).to_contain_text("20 of 50 failed")
    expect(page.locator(".banners")).to_contain_text("1 of 1 objective missed")
    expect(page.locator(".banners")).to_contain_text("2.0 is worse than 1.0")
    page.get_by_text("Compare →").click()
    expect(page.locator("tr", has_text="regressed")).to_contain_text("safe")
    page.get_by_role("link", name="safe", exact=True).click()
    expect(page.locator(".menu.set")).to_contain_text("2.0")
    assert "where.version=2.0" in page.url
    page.locator(".example").first.click()
    expect(page.locator(".pair pre")).to_have_text(
        ["Where is my money?", "Your refund is on its way."]
    )
    expect(page.locator(".span")).to_have_count(4)
    expect(page.locator(".offending summary")).to_contain_text("execute_tool delete_database")
    expect(page.locator(".call").last).to_contain_text("delete_database")

    stable = visit(url + "?where.version=1.0&range=7d")
    expect(stable.locator(".banners")).to_contain_text("1 of 1 objective met")
    expect(visit(url + "?where.version=9").locator("main")).to_contain_text("No case matches")


def test_it_says_why_an_evaluator_is_not_firing(start_evalcol, visit):
    evalcol, url = start(start_evalcol, evaluators=["EqualsExpected"])
    with SupportAgent("http", evalcol) as agent:
        agent.run()
    wait_for_cases(url, 1)
    page = visit(url + "skips")
    expect(page.locator(".reason")).to_contain_text("missing_input")
    expect(page.locator(".reason q")).to_contain_text("expected_output")
    page.get_by_text("See a trace").click()
    expect(page.locator(".score")).to_contain_text("skipped")
    expect(visit(url + "health").locator(".tile").first).to_contain_text("Spans received4")


def test_html_and_script_in_a_trace_stay_text_in_every_view(start_evalcol, visit):
    evaluators = [*EVALUATORS, {"Equals": {"value": 1, "evaluation_name": HOSTILE}}]
    evalcol, url = start(start_evalcol, evaluators=evaluators)
    for version in ("1.0", HOSTILE):
        with SupportAgent("http", evalcol, version=version) as agent:
            trace = agent.run(answer=HOSTILE, tool="delete_database" + HOSTILE)
    wait_for_cases(url, 2)
    quoted = urllib.parse.quote(HOSTILE)
    for view in [
        "",
        f"?where.version={quoted}",
        "compare",
        f"compare?baseline={quoted}",
        "skips",
        f"evaluator?name={quoted}",
        f"evaluator?name=no{quoted}",
        f"trace?id={trace}",
    ]:
        # With the policy out of the way, only escaping protects the page.
        page = visit(url + view, bypass_csp=True)
        assert HOSTILE in page.locator("main").text_content(), view
        assert page.locator("body img, body script").count() == 0, view
        assert page.evaluate("window.ran") is None, view
    expect(page.locator(".pair pre").last).to_have_text(HOSTILE)


def test_a_browser_gives_the_token_as_a_password(start_evalcol, visit):
    _, url = start(start_evalcol, report={"auth": {"bearer_tokens": ["s3cret"]}})
    backgrounds = set()
    for scheme in ("light", "dark"):
        credentials = {"username": "anyone", "password": "s3cret"}
        page = visit(url, http_credentials=credentials, color_scheme=scheme)
        assert page.status == 200
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2

    bearer = {"Authorization": "Bearer s3cret"}
    for path in ("", "api/report", "page.js", "trace?id=1", "nothing"):
        for headers, status in [
            ({}, 401),
            ({"Authorization": "Bearer wrong"}, 401),
            (bearer | {"Host": "other.test"}, 403),
        ]:
            with pytest.raises(urllib.error.HTTPError) as refusal:
                urllib.request.urlopen(urllib.request.Request(url + path, headers=headers))
            assert refusal.value.code == status, (path, headers)
    with urllib.request.urlopen(urllib.request.Request(url + "api/report", headers=bearer)) as it:
        assert json.load(it)["cases"] == 0
