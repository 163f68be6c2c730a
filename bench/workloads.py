"""Each workload, with its usual size and its size under --quick."""
import argparse
from functools import partial
from typing import Callable

import bursts
import latency
import scale
from breadth import measure_breadth
from data_path import measure_data_path
from fixture import Figures

WORKLOADS: dict[str, tuple[Callable[[argparse.Namespace, int], Figures], int, int]] = {
    "mount": (latency.measure_mount, 41, 3),
    "handover": (latency.measure_handover, 41, 3),
    "handover-slow": (partial(latency.measure_handover, attach_ms=1000, detach_ms=3000), 9, 1),
    "burst": (bursts.measure_burst, 1000, 20),
    "burst-slow": (partial(bursts.measure_burst, latency_ms=1000), 200, 4),
    "create": (bursts.measure_create, 1000, 20),
    "tasks": (bursts.measure_tasks, 100, 3),
    "mounts": (bursts.measure_mounts, 1000, 10),
    "drain": (bursts.measure_drain, 100, 3),
    "hung": (latency.measure_hung_attaches, 1000, 3),
    "killed": (latency.measure_server_kill, 10000, 1000),
    "failover": (latency.measure_failover, 11, 1),
    "scale": (scale.measure_scale, 100000, 300),
    "breadth": (measure_breadth, 100000, 10),
    "data-path": (measure_data_path, 1024, 8),
    "churn": (scale.measure_churn, 3600, 1),
}
