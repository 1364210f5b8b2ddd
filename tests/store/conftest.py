from concurrent.futures import ThreadPoolExecutor

import pytest

from store.kit import Site


@pytest.fixture(params=["sqlite", "nats"])
def site(request, tmp_path):
    with Site(request.param, tmp_path) as site:
        yield site


@pytest.fixture
def lone(tmp_path):
    with Site("sqlite", tmp_path) as site:
        yield site


@pytest.fixture
def cluster(tmp_path):
    with Site("nats", tmp_path) as site:
        yield site


@pytest.fixture
def meanwhile():
    """Runs a function on another thread, and returns its future."""
    pool = ThreadPoolExecutor(8)
    yield pool.submit
    pool.shutdown(wait=False)
