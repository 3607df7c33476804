import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("FLOWSIGHT_TEST_DATA"):
        pytest.skip("FLOWSIGHT_TEST_DATA does not name the folder of real captures")
    return Path(os.environ["FLOWSIGHT_TEST_DATA"]).resolve()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("FLOWSIGHT_NO_SKIPS") and not item.get_closest_marker("gpu"):
        report.outcome = "failed"
    return report
