"""Real headless Chromium, with no network. Import the fixture: `from tests.browser import chromium  # noqa: F401`."""

import shutil
from contextlib import contextmanager

import pytest

from tests.support import require

# Without these, Chromium calls its maker's servers at every start.
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
SCREENS = [{"width": 1280, "height": 720}, {"width": 390, "height": 844}]
PHONE = {"viewport": {"width": 375, "height": 740}, "has_touch": True, "is_mobile": True}


@contextmanager
def launch():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser")
    require(program, "chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=QUIET)
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def chromium():
    """Playwright's Browser."""
    with launch() as browser:
        yield browser


@contextmanager
def opened(browser, path, **options):
    """The page at `path`, offline. Leaving the block fails on any console error, dialog or request for more."""
    problems = []
    context = browser.new_context(offline=True, **options)
    try:
        context.set_default_timeout(120_000)  # for a busy machine
        page = context.new_page()
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("dialog", lambda dialog: (problems.append(f"dialog: {dialog.message}"), dialog.dismiss()))
        page.on("request", lambda sent: sent.url.startswith(("file:", "data:", "blob:")) or problems.append(sent.url))
        page.goto(path.as_uri())
        yield page
    finally:
        context.close()
    assert problems == []


def assert_first_screen(page, *selectors):
    for selector in selectors:
        box = page.locator(selector).first.bounding_box()
        assert box["y"] + box["height"] <= page.viewport_size["height"], selector
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def drawn_plots(page):
    """How many plots are on show. Waits until each has drawn a line, a point or a heat map."""
    page.wait_for_function(
        """() => [...document.querySelectorAll('.plot')].every(
            plot => !plot.clientWidth || plot.querySelector('.scatterlayer path[d], .heatmaplayer image'))"""
    )
    return page.locator(".plot:visible").count()
