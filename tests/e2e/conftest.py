"""Fixtures for end-to-end tests. They need root, and BERTH_BUILD if the build is not in build/."""
import contextlib
import functools
import signal

import pytest

from harness import Fleet, TestNetwork, start_up
from mock_cluster import Cluster, Fence
from mock_driver import MockDriver
from single_node import SingleNode
from upgrade_archives import ARCHIVES

TIME_LIMIT_S = 180

# A run in a script's background ignores SIGINT, and so would every command that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def network():
    """Creates hosts with network.add_host("a"), and destroys them after the test."""
    network = TestNetwork()
    yield network
    network.close()


@pytest.fixture
def host(network):
    """A host named a, with nothing running."""
    return network.add_host("a")


@pytest.fixture
def up_host(host):
    """The host, running `berth up` as host.daemons["up"]."""
    start_up(host)
    return host


@pytest.fixture
def make_fleet(network):
    """make_fleet("a", "b", ...) takes the arguments of Fleet."""
    return functools.partial(Fleet, network)


@pytest.fixture
def fleet(make_fleet):
    """One server, and the agents a and b, on a shared pool."""
    return make_fleet("a", "b")


@pytest.fixture
def make_mock_driver(network):
    """make_mock_driver("--attach-ms", 50, ...) takes the arguments of MockDriver."""
    with contextlib.ExitStack() as drivers:
        yield lambda *flags, **options: drivers.enter_context(
            contextlib.closing(MockDriver(network, *flags, **options)))


@pytest.fixture
def mock_driver(make_mock_driver):
    """A mock driver with real mounts: make_fleet("a", drivers=mock_driver.get_plugin_flags)."""
    return make_mock_driver()


@pytest.fixture
def make_single_node(host, make_mock_driver):
    """make_single_node("--without", "stage") runs `berth up` on a mock driver with those flags."""
    def start_instance(*driver_flags, settings="", flags=()):
        mock_driver = make_mock_driver(*driver_flags)
        return SingleNode(host, mock_driver, *mock_driver.write_config(host, settings), *flags)
    return start_instance


@pytest.fixture
def single_node(make_single_node):
    return make_single_node()


@pytest.fixture
def make_cluster(network, make_mock_driver):
    """`driver_flags` and `zones` go to MockDriver, the other arguments to Cluster."""
    def start_instance(*agents, driver_flags=(), zones=None, **options):
        return Cluster(network, make_mock_driver(*driver_flags, zones=zones), *agents, **options)
    return start_instance


@pytest.fixture
def fence(network):
    """make_cluster("a", server_flags=fence.flags)"""
    return Fence(network)


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def upgraded_host(request, host):
    host.run("tar", "--extract", "--file", request.param, "--directory", "/var/lib")
    host.directory.joinpath("class/dmi/id/product_uuid").write_text("")  # the archive has another
    return host


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item):
    marker = item.get_closest_marker("time_limit")
    seconds = marker.args[0] if marker else TIME_LIMIT_S
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail(f"the test took over {seconds} s"))
    signal.alarm(seconds)
    yield
    signal.alarm(0)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    network = (item.funcargs or {}).get("network")
    if report.failed and network and network.directory.exists():
        for name, text in network.read_logs().items():
            report.sections.append((name, "\n".join(text.splitlines()[-60:])))
