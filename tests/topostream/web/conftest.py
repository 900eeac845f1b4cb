import pytest

from tests.support.browser import chromium, opened, settle


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser, url):
    """It opens the `url` of the test's module."""
    with opened(browser, url) as tab:
        settle(tab)
        yield tab
