import shutil
from contextlib import closing

import pytest
from server.page.browser import Browser, Page


@pytest.fixture(scope="session")
def browser(build, tmp_path_factory):
    if "WEIR_SANITIZE:STRING=\n" not in (build / "CMakeCache.txt").read_text():
        pytest.skip("the page is the same under the sanitizers")
    program = shutil.which("chromium-headless-shell")
    if not program:
        pytest.skip("chromium-headless-shell is not installed")
    with closing(Browser(program, tmp_path_factory.mktemp("browser"))) as running:
        yield running


@pytest.fixture
def page(browser):
    with closing(Page(browser)) as tab:
        yield tab
        assert not tab.faults()
