"""The test hosts do what other tests rely on."""
import signal

import pytest

from harness import IMAGE, TestNetwork, start_docker, start_podman, wait_until


def test_reboot_keeps_machine_identity_and_loses_unsynced_data(host):
    identity = "cat /sys/class/dmi/id/product_uuid /proc/sys/kernel/random/boot_id"
    machine, boot = host.run_shell(identity).split()
    host.run_shell("truncate -s 16M disk; mkfs.ext4 -q disk; mount -o loop disk /mnt;"
                   "echo kept > /mnt/synced; sync -f /mnt; echo lost > /mnt/cached")
    sleeper = host.start_daemon("sleeper", "sleep", "600")
    host.reboot()
    assert not sleeper.is_running and not host.list_loop_devices()
    assert host.run_shell(identity).split() == [machine, host.boot_id] != [machine, boot]
    assert host.run_shell("mount -o loop disk /mnt; ls /mnt").split() == ["lost+found", "synced"]


def test_partition_can_be_one_way(network):
    a, b = network.add_host("a"), network.add_host("b")

    def count_echoes(host):
        rows = [row.split() for row in host.run_shell("grep Icmp: /proc/net/snmp").splitlines()]
        return int(dict(zip(*rows))["InEchos"])

    network.block_packets(a, b)
    assert not a.try_run("busybox", "ping", "-c1", "-W1", b.address)
    assert not b.try_run("busybox", "ping", "-c1", "-W1", a.address)
    assert (count_echoes(a), count_echoes(b)) == (1, 0)
    network.heal()
    a.run("busybox", "ping", "-c1", b.address)


def test_crash_fails_test_and_resources_are_removed():
    network = TestNetwork()
    host = network.add_host("a")
    host.run_shell("truncate -s 1M disk; losetup --find disk")
    daemon = host.start_daemon("crasher", "sh", "-c", "ulimit -c 0; echo ready; exec sleep 600")
    wait_until(lambda: daemon.log)
    daemon.stop(signal.SIGSEGV)
    with pytest.raises(AssertionError, match="crashed"):
        network.close()
    assert not (network.directory.exists() or host.list_loop_devices()
                or host.cgroup.unified.exists())


@pytest.mark.parametrize("engine, start", [("docker", start_docker), ("podman", start_podman)])
def test_container_engines_run(host, engine, start):
    start(host)
    assert host.run(engine, "run", "--rm", IMAGE, "echo", "hello").stdout == "hello\n"
