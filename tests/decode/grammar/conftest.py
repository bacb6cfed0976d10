import pytest
from decode.grammar.driver import Driver


@pytest.fixture(scope="module")
def driver(build, tmp_path_factory):
    driver = Driver.drawn(build, tmp_path_factory.mktemp("vocabulary"), 1500)
    yield driver
    driver.close()
