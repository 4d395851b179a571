"""The report's page, in a real browser."""

import json
import linecache
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pyws
from pyws._tracing.charts import round_step
from tests.support import MIB


@pytest.fixture
def page():
    browser_path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not browser_path and not os.environ.get("CI"):
        pytest.skip("needs Chromium on the PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=browser_path, args=flags).new_page(offline=True)


def test_the_page_works_offline_and_keeps_text_as_text(tmp_path, page):
    attack = "<img src=x onerror=\"document.title='hacked'\"> $rows"
    source = f"for _ in range(3): np.empty(10)  # {attack}\nnp.empty(1_000_000)\n"
    (script := tmp_path / f"{attack}.py").write_text(source)
    with pyws.trace() as recording, pyws.Workspace(id=attack, max_size=MIB):
        exec(compile(source, script, "exec"))
    recording.to_html(tmp_path / "report.html")
    linecache.clearcache()
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.goto((tmp_path / "report.html").as_uri())
    calls = page.locator("#lines td:nth-child(3)")
    assert calls.all_inner_texts() == ["1", "3"]
    for order in (["3", "1"], ["1", "3"]):
        page.get_by_role("button", name="allocations").click()
        assert calls.all_inner_texts() == order
    assert attack in page.locator("code").last.inner_text()
    assert attack in page.locator("#lines td").first.inner_text() and attack in page.inner_text("#findings")
    assert all(page.locator(f"path.{mark}").get_attribute("d") for mark in ("cycles", "spills"))
    assert page.locator("path.area").bounding_box()["height"] > 100
    assert "1 smaller call, 240 B" in page.locator(".flames").last.text_content()
    flames = page.locator(".flames[data-measure=total_bytes] button.own")
    assert attack in flames.last.get_attribute("title")
    flames.last.click()
    assert page.locator(".wide").count() > 1
    assert page.locator("path.other").bounding_box()["height"] > 50
    assert json.loads(page.locator("#suggestion").inner_text())["initial_size"] == 8 * MIB
    assert (page.title(), page.locator("img").count(), len(requests), errors) == ("pyws trace", 0, 1, [])


def test_a_deep_hairline_stack_takes_no_room_until_it_is_widened(tmp_path, page):
    def descend(depth):
        return descend(depth - 1) if depth else np.empty(5000)

    with pyws.trace() as recording, ThreadPoolExecutor(1) as pool:  # a thread's stack has none of pytest's frames
        pool.submit(lambda: (np.empty(1_000_000), descend(30)))
    recording.to_html(tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    graph = page.locator(".flames[data-measure=peak_bytes]")
    assert page.locator("#findings").bounding_box()["y"] < 100
    assert graph.bounding_box()["height"] < 100
    graph.locator("button:visible").last.click()
    assert graph.locator("button:visible").count() > 30


@pytest.mark.parametrize(("span", "step"), [(0.0037, 0.001), (1, 0.2), (7, 2), (29, 5), (1014, 200)])
def test_axes_have_round_numbers(span, step):
    assert round_step(span) == pytest.approx(step)
