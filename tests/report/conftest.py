import shutil

import pytest
from playwright.sync_api import sync_playwright

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("needs Chromium on PATH: apt-get install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def open_page(browser):
    """Offline. A test fails if the page logs anything, raises, or asks for another file."""
    trouble, pages = [], []

    def open_in(folder, suffix="", **settings):
        page = browser.new_page(offline=True, permissions=["clipboard-read", "clipboard-write"], **settings)
        pages.append(page)
        page.on("pageerror", trouble.append)
        page.on("console", lambda said: trouble.append(said.text))
        page.on("request", lambda request: "index.html" in request.url or trouble.append(request.url))
        page.goto((folder / "index.html").as_uri() + suffix)
        return page

    yield open_in
    for page in pages:
        page.close()
    assert not trouble
