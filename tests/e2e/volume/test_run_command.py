"""berth run."""
import signal

from harness import BERTH, wait_until
from holders import (create_volume, finish_command, get_holders, start_command, start_run,
                     wait_for_teardown)


def test_command_mounts_are_private(up_host):
    create_volume(up_host)
    create_volume(up_host, name="inner")
    script = "echo hello > /mnt/data/in/note; echo ready; cat; exit 7"
    command = start_command(up_host, BERTH, "run", "-v", "inner:/mnt/data/in", "-v",
                            "data:/mnt/data", "--", "sh", "-c", script)
    assert "/mnt/data" not in up_host.list_mounts()
    assert get_holders(up_host)[0]["holder"].startswith("command sh (pid ")
    assert finish_command(command) == 7
    up_host.run_berth("volume", "delete", "data")

    assert up_host.run_shell(f"cd /mnt/data; {BERTH} run -v inner:.:ro -- cat note") == "hello"
    assert "Read-only" in up_host.run_berth("run", "-v", "inner:/mnt/x:ro", "--", "touch",
                                            "/mnt/x/y", status=1).stderr
    up_host.run_berth("run", "-v", "inner/part:/mnt/x", "--", "touch", "/mnt/x/y")
    up_host.run_berth("run", "-v", "inner:/mnt/x", "--", "test", "-e", "/mnt/x/part/y")
    up_host.run_berth("run", "-v", "inner:/mnt/x", "--", "no-such-program", status=127)
    up_host.run_berth("run", "-v", "missing:/mnt/x", "--", "true", status=1)
    for volumes in (["inner"], ["inner:/mnt/x:rx"], ["inner:/"], ["inner:/mnt/x", "data:/mnt/x/"]):
        up_host.run_berth("run", *(f"--volume={text}" for text in volumes), "--", "true", status=2)
    up_host.run_berth("volume", "delete", "inner")


def test_signals_are_forwarded(up_host):
    create_volume(up_host)
    command = start_run(up_host, script="trap 'exit 5' USR1; echo ready; while :; do read x; done")
    command.send_signal(signal.SIGUSR1)
    assert command.wait(60) == 5
    command = start_run(up_host)
    command.terminate()
    assert command.wait(60) == 128 + signal.SIGTERM
    assert not get_holders(up_host)


def test_volume_is_released_only_after_last_process_exits(up_host):
    """The claim lasts as long as the last process, whoever dies before it."""
    create_volume(up_host, "--access", "single-node-single-writer")

    def assert_held():
        up_host.run_berth("run", "-v", "data:/mnt/x", "--timeout", "300ms", "--", "true", status=1)

    def assert_released_after(command):
        command.stdin.close()
        wait_for_teardown(up_host)

    daemon = "exec 3<&0; setsid unshare -m sh -c 'echo ready; exec cat' <&3 &"
    command = start_run(up_host, script=daemon)
    assert command.wait(60) == 0
    assert_held()
    assert_released_after(command)

    command = start_run(up_host)
    up_host.daemons["up"].kill()
    command.kill()
    up_host.daemons["up"].start()
    assert_held()
    assert_released_after(command)
    assert not up_host.list_loop_devices()


def test_command_that_ends_while_agent_is_down_is_released(up_host):
    create_volume(up_host)
    command = start_run(up_host)
    up_host.daemons["up"].kill()
    command.kill()
    finish_command(command)
    up_host.daemons["up"].start()
    wait_until(lambda: up_host.try_run(BERTH, "volume", "delete", "data"))


def test_waiting_command_outlives_restart_of_agent(up_host):
    create_volume(up_host, "--access", "single-node-single-writer")
    first = start_run(up_host)
    second = up_host.popen(BERTH, "run", "-v", "data:/mnt/x", "--", "sh", "-c", "exit 3")
    wait_until(lambda: len(get_holders(up_host)) == 2)
    up_host.daemons["up"].restart(signal.SIGKILL)
    assert finish_command(first) == 0
    assert second.wait(60) == 3


def test_drain_stops_command_that_yields(fleet):
    a = fleet["a"]
    create_volume(a)
    command = start_run(a, "--yield", script="echo hello > /mnt/data/note; echo ready; cat; :")
    fleet.run_berth("volume", "drain", "data")
    assert command.wait(60) == 128 + signal.SIGTERM
    fleet.run_berth("volume", "resume", "data")
    result = fleet["b"].run_berth("run", "-v", "data:/mnt/data", "--", "cat", "/mnt/data/note")
    assert result.stdout == "hello\n"
