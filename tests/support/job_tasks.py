"""Applies the job `app` on one host, and queries its first task."""
from typing import Any

from harness import Host, wait_until
from harness.host import Result

MIGRATE = 'ephemeral_disk { migrate = true }\nmigrate { min_healthy_time = "0s" }\n'


def apply_job(host: Host, text: str, *flags: object, **options: Any) -> Result:
    return host.run_berth("apply", host.write_file("app.hcl", text), *flags, **options)


def get_allocation(host: Host) -> Any:
    return host.run_berth_json("job", "status", "app")["allocations"][0]


def get_task_status(host: Host) -> Any:
    return (get_allocation(host)["tasks"] or [{"restarts": 0, "message": "", "running": False}])[0]


def read_job_log(host: Host, *flags: object) -> str:
    return host.run_berth("job", "logs", "app", *flags).stdout


def wait_for_log(host: Host, substring: str) -> str:
    return wait_until(lambda: text if substring in (text := read_job_log(host)) else None,
                      f"{substring!r} in the log")


def find_processes(host: Host, pattern: str) -> list[str]:
    return host.run("pgrep", "-f", pattern, status=None).stdout.split()
