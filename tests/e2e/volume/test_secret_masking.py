"""A driver may quote what it mounted with long after the volume has been given other secrets."""
import pytest

from mock_driver import DETACH, UNSTAGE
from single_node import SHORT_AUDIT_INTERVAL, SHORT_WATCH_INTERVAL


def collect_output(single_node):
    return single_node.daemon.log + "".join(single_node.run_berth(*command, "--json").stdout
                                            for command in (["volume", "status", "data"],
                                                            ["volume", "list"], ["events"]))


@pytest.mark.parametrize("block", ['volume "data"', 'class "fast"'])
def test_replaced_secret_stays_masked(make_single_node, block):
    single_node = make_single_node(settings=SHORT_AUDIT_INTERVAL, flags=SHORT_WATCH_INTERVAL)

    def set_secret(value):
        single_node.run_berth("apply", single_node.host.write_file("secret.hcl", f'''{block} {{
            plugin_id = "cloud"
            secrets {{ password = "{value}" }}
        }}'''))

    set_secret("first-secret")
    if "class" in block:
        single_node.create_volume("data", "--class=fast")
    set_secret("hunter2")
    single_node.mount_volume()
    set_secret("last-secret")
    single_node.crash_and_restart()

    single_node.mock_driver.set_condition(single_node.get_status()["handle"],
                                          "login with hunter2 expired")
    single_node.wait_for_status("attachments", "login with")
    single_node.wait_for_reads()
    for rpc in (UNSTAGE, DETACH):
        single_node.mock_driver.inject_fault(rpc, "INTERNAL", message=f"{rpc} of hunter2 failed",
                                             times=1)
    single_node.unmount_volume()
    single_node.wait_for_reads()

    text = collect_output(single_node)
    for words in ("login with *** expired", f"{UNSTAGE} of *** failed", f"{DETACH} of *** failed"):
        assert words in text
    assert "hunter2" not in text


def test_volume_condition_masks_secret_file(make_single_node):
    single_node = make_single_node(settings=SHORT_AUDIT_INTERVAL, flags=SHORT_WATCH_INTERVAL)
    single_node.host.write_file("password", "hunter2\n")
    single_node.apply_volume(
        f'secret_files {{ password = "{single_node.host.directory}/password" }}')
    single_node.mount_volume()
    single_node.mock_driver.set_condition(single_node.get_status()["handle"],
                                          "login with hunter2 expired")
    single_node.wait_for_status("attachments", "see its log")
    single_node.wait_for_reads()
    assert "hunter2" not in collect_output(single_node)
