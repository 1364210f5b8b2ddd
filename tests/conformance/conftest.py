from concurrent.futures import ThreadPoolExecutor

import pytest

import toolfan
from support.programs import LANGUAGES
from support.side_by_side import FUTURE, start_marked


def pytest_configure(config):
    config.addinivalue_line("markers", "side_by_side(lane): see support/side_by_side.py")


def pytest_pyfunc_call(pyfuncitem):
    if FUTURE not in pyfuncitem.stash:
        return None
    pyfuncitem.stash[FUTURE].result()
    return True


@pytest.fixture(scope="module", autouse=True)
def side_by_side(request):
    with start_marked(request):
        yield


@pytest.fixture(scope="module", params=LANGUAGES)
def language(request):
    return request.param


@pytest.fixture(scope="module", params=[False, True], ids=["plain", "multiplex"])
def multiplex(request):
    return request.param


@pytest.fixture
def gate(tmp_path):
    """A `hold` tool waits until this file exists."""
    path = tmp_path / "gate"
    yield path
    path.touch()


@pytest.fixture
def client(server):
    with toolfan.Client(server.url) as connected:
        yield connected


@pytest.fixture
def background():
    """Starts a blocking call and gives its future."""
    pool = ThreadPoolExecutor()
    yield pool.submit
    pool.shutdown(wait=False)
