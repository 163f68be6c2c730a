"""berth plugin check, on drivers that work and on ones that do not."""
import os
import signal
import subprocess

import pytest

from harness.local_driver import SOCKET, LocalDriver

VOLUME = """
type = "csi"
id = "template"
plugin_id = "any"
capability {{
  access_mode = "single-node-writer"
  attachment_mode = "{mode}"
}}
{more}
"""


def check_plugin(host, socket, mode="file-system", more="", status=0):
    path = host.write_file("volume.hcl", VOLUME.format(mode=mode, more=more))
    return host.run_berth_json("plugin", "check", socket, "--dir", "/mnt", "--volume", path,
                               status=status)


def list_step_names(report, failed=False):
    return [step["name"] for step in report["steps"] if bool(step["error"]) == failed]


@pytest.mark.parametrize("mode", ["file-system", "block-device"])
def test_built_in_driver_passes(host, mode):
    driver = LocalDriver(host)
    report = check_plugin(host, SOCKET, mode)
    assert {"stage", "expand on the node", "restore", "clone"} <= set(list_step_names(report))
    assert list_step_names(report).count("read data back") == 3
    assert host.run_shell(f"ls -A /mnt; find {driver.pool} -name '*.img'") == ""
    assert host.list_loop_devices() == []


def test_hostpath_driver_passes(host):
    program = os.environ.get("BERTH_TEST_HOSTPATH") or pytest.skip("no BERTH_TEST_HOSTPATH")
    host.start_daemon("hostpath", program, "--endpoint=unix:///run/hostpath.sock", "--nodeid=a",
                      "--statedir=/var/lib/hostpath", "--enable-attach", "--check-volume-lifecycle",
                      ready=lambda: host.is_listening("/run/hostpath.sock"))
    output = host.run_berth("plugin", "check", "/run/hostpath.sock").stdout
    assert "hostpath.csi.k8s.io" in output and "detach" in output and "FAILED" not in output


def test_failure_is_reported_and_cleaned_up(host):
    driver = LocalDriver(host)
    report = check_plugin(host, SOCKET, more='mount_options { mount_flags = ["nonsense"] }',
                          status=1)
    assert list_step_names(report, failed=True) == ["stage"]
    assert list_step_names(report)[-1] == "delete" and report["leftovers"] == []
    assert host.run_shell(f"ls -A /mnt; ls {driver.pool}/volumes") == ""


def test_interrupted_check_cleans_up(host):
    host.write_file("bin/mkfs.xfs", '#!/bin/sh\ncat /run/go; exec /usr/sbin/mkfs.xfs "$@"')
    host.run_shell("chmod +x bin/mkfs.xfs; mkfifo /run/go")
    driver = LocalDriver(host, env={"PATH": f"{host.directory}/bin:{host.env['PATH']}"})
    process = host.popen("berth", "plugin", "check", SOCKET, stdout=subprocess.PIPE)
    with host.resolve_path("/run/go").open("w"):
        process.send_signal(signal.SIGINT)
    output = process.communicate()[0]
    assert process.returncode == 1 and "interrupted" in output and "restore" not in output
    assert host.run_shell(f"ls {driver.pool}/volumes") == ""


def test_invalid_input_is_rejected(host):
    assert "not ready" in host.run_berth("plugin", "check", "/run/none.sock", status=1).stderr
    path = host.write_file("old.hcl",
                           VOLUME.format(mode="file-system", more='external_id = "disk"'))
    assert "external_id" in host.run_berth("plugin", "check", SOCKET, "--volume", path,
                                           status=2).stderr
