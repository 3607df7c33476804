import os

import pytest
from deploy.containers import Runtime
from deploy.images import build
from deploy.tools import need_root
from services import program

from flowsight.training.lab.network import lab


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    need_root()
    return build(os.environ.get("FLOWSIGHT_TEST_TARGET"), tmp_path_factory.mktemp("image") / "root")


@pytest.fixture
def runtime(services):
    need_root()
    return Runtime(services)


@pytest.fixture
def hosts():
    need_root()
    program("ip")
    with lab(2) as hosts:
        yield hosts
