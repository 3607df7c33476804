import os
from pathlib import Path

import pytest
from hypothesis import settings
from services import Services

from flowsight.models.runtime import load_model
from flowsight.service.demo import demo_capture

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("FLOWSIGHT_TEST_DATA"):
        pytest.skip("FLOWSIGHT_TEST_DATA does not name the folder of real captures")
    return Path(os.environ["FLOWSIGHT_TEST_DATA"]).resolve()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Two lanes. Tests that build in the checkout, or time a pipeline of processes, never run side by side."""
    for item in items:
        lane = "serving" if item.path.parent.name in ("deploy", "service") else "computing"
        item.add_marker(pytest.mark.xdist_group(lane))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("FLOWSIGHT_NO_SKIPS") and not item.get_closest_marker("gpu"):
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session")
def demo():
    return demo_capture()


@pytest.fixture
def demo_file(demo, tmp_path):
    (tmp_path / "demo.pcap").write_bytes(demo)
    return tmp_path / "demo.pcap"


@pytest.fixture(scope="session")
def model():
    return load_model()


@pytest.fixture
def services(tmp_path):
    with Services(tmp_path) as services:
        yield services
