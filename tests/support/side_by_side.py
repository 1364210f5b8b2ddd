"""Runs the tests of a module that mostly wait at the same time, each still reported by itself.

Mark one with `side_by_side`. It starts on a thread when its module does, so it can take only
parameters and fixtures of the module or the session. With `side_by_side(lane=[names])`, tests that
agree in these parameters run one after another, and so can share what is slow to start.
"""

import inspect
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

FUTURE = pytest.StashKey()


@contextmanager
def start_marked(request):
    """Starts the selected tests of this request's module, and leaves each one's FUTURE with it."""
    lanes = defaultdict(lambda: ThreadPoolExecutor(1))
    try:
        for item in request.session.items:
            mark = item.get_closest_marker("side_by_side")
            if not mark or item.module is not request.module:
                continue
            given = item.callspec.params
            arguments = {
                name: given[name] if name in given else request.getfixturevalue(name)
                for name in inspect.signature(item.function).parameters
            }
            lane = tuple(given[name] for name in mark.kwargs.get("lane", ())) or item
            item.stash[FUTURE] = lanes[lane].submit(item.function, **arguments)
        yield
    finally:
        for lane in lanes.values():
            lane.shutdown(wait=False, cancel_futures=True)
        for lane in lanes.values():
            lane.shutdown()
