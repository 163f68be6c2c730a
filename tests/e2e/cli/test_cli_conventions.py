"""The rules that all commands share, against real daemons."""
import json
import os
import pty
import re
import signal
import subprocess

from harness.fleet import HTTP_PORT
from harness.process import BERTH, TIMEOUT_S, wait_until


def create_volume(host, name="data", *flags):
    return host.run_berth("volume", "create", name, "--size=300MiB", *flags)


def get_holders(host, name="data"):
    return host.run_berth_json("volume", "status", name)["holders"]


def start_waiting_mount(host):
    create_volume(host)
    host.run_berth("volume", "pause", "data")
    mount = host.popen(BERTH, "volume", "mount", "data", "/mnt/data", stdout=subprocess.PIPE,
                       stderr=subprocess.PIPE)
    wait_until(lambda: get_holders(host), "the claim")
    return mount


def test_command_succeeds_immediately_after_up(host):
    assert "created" in \
        host.run_shell("berth up >log 2>&1 & berth volume create data --size 300MiB")


def test_lists_are_arrays_and_empty_list_prints_hint(up_host):
    for noun in ("volume", "snapshot", "class", "job", "token"):
        assert up_host.run_berth_json(noun, "list") == []
        result = up_host.run_berth(noun, "list")
        assert not result.stdout and "berth " in result.stderr
    assert [node["name"] for node in up_host.run_berth_json("node", "list")] == ["a"]
    assert up_host.run_berth("plugin", "list", "-q").stdout == "local\n"
    assert "snapshot" in up_host.run_berth("plugin", "status", "local").stdout
    assert "local" in up_host.run_berth("node", "status", "a").stdout


def test_create_is_idempotent_and_never_modifies_volume(up_host):
    create_volume(up_host)
    assert "exists already" in create_volume(up_host).stdout
    assert "differs" in up_host.run_berth("volume", "create", "data", "--size=1GiB",
                                          status=1).stderr
    assert up_host.run_berth_json("volume", "status", "data")["capacity_bytes"] == 300 << 20


def test_namespaces_and_bracketed_names_are_accepted(up_host):
    create_volume(up_host, "db[1]", "-n", "poc")
    assert up_host.run_berth_json("volume", "list") == []
    assert up_host.run_berth("--namespace", "poc", "volume", "list", "-q").stdout == "db[1]\n"
    assert up_host.run_berth("volume", "list", "-A").stdout.splitlines()[1].split()[:2] == ["poc",
                                                                                            "db[1]"]
    completed = wait_until(lambda: up_host.run_berth("complete", "volume", "status", "-n", "poc",
                                                     "").stdout)
    assert completed == "db[1]\n"
    up_host.run_berth("volume", "status", "db[1]", status=1)
    up_host.run_berth("volume", "rename", "db[1]", "db[0]", env={"BERTH_NAMESPACE": "poc"})
    up_host.run_berth("volume", "delete", "db[0]", "--namespace=poc")


def test_unmount_waits_for_detach_unless_other_holders_remain(up_host):
    create_volume(up_host)
    for _ in range(2):
        assert up_host.run_berth("volume", "mount", "data",
                                 "here").stdout == f"{up_host.directory}/here\n"
    picked = up_host.run_berth("volume", "mount", "data", "--read-only").stdout.strip()
    assert not up_host.try_run("touch", f"{picked}/file")
    assert "still" in up_host.run_berth("volume", "unmount", "data").stdout
    up_host.run_berth("volume", "delete", "data", status=1)
    up_host.run_berth("volume", "unmount", "data", "here")
    assert up_host.run_berth_json("volume", "status", "data")["attachments"] == []
    assert "not mounted" in up_host.run_berth("volume", "unmount", "data").stdout
    up_host.run_berth("volume", "unmount", "dta", status=1)


def test_timeout_reports_wait_reason_and_withdraws_claim(up_host):
    create_volume(up_host)
    up_host.run_berth("volume", "pause", "data")
    result = up_host.run_berth("volume", "mount", "data", "--timeout=2s", status=1)
    assert "timed out" in result.stderr and "paused" in result.stderr
    assert get_holders(up_host) == []

    up_host.run_berth("volume", "mount", "data", "/mnt/data", "--detach")
    up_host.run_berth("volume", "resume", "data")
    wait_until(lambda: "/mnt/data" in up_host.list_mounts(), "the detached mount")


def test_long_wait_is_reported_and_sigint_withdraws_claim(up_host):
    mount = start_waiting_mount(up_host)
    assert "paused" in mount.stderr.readline()
    mount.send_signal(signal.SIGINT)
    assert mount.wait(TIMEOUT_S) != 0
    wait_until(lambda: not get_holders(up_host), "the claim to go")


def test_wait_survives_daemon_restart(up_host):
    create_volume(up_host, "held")
    up_host.run_berth("volume", "mount", "held")
    drain = up_host.popen(BERTH, "volume", "drain", "held", stdout=subprocess.PIPE,
                          stderr=subprocess.PIPE)
    mount = start_waiting_mount(up_host)
    assert drain.stderr.readline()
    up_host.daemons["up"].restart(signal.SIGKILL)
    up_host.run_berth("volume", "resume", "data")
    up_host.run_berth("volume", "unmount", "held")
    assert mount.communicate(timeout=TIMEOUT_S)[0] == "/mnt/data\n"
    assert drain.communicate(timeout=TIMEOUT_S)[0] == "volume held drained\n"


def test_terminal_shows_steps_and_color_but_no_foreign_escapes(up_host):
    def run_on_terminal(*arguments, **env):
        own_value, other_value = pty.openpty()
        process = up_host.popen(BERTH, *arguments, stdout=other_value, stderr=other_value,
                                env={"TERM": "xterm", **env})
        process.wait(TIMEOUT_S)
        os.write(other_value, b"END")
        text = b""
        while not text.endswith(b"END"):
            text += os.read(own_value, 65536)
        os.close(own_value)
        os.close(other_value)
        return text.decode()

    up_host.run_berth("apply", "-", input=json.dumps(
        {"class": {"odd": {"parameters": {"note": "\x1b[2Jgone"}}}}))
    assert "?[2Jgone" in run_on_terminal("class", "list")
    create_volume(up_host)
    assert "\x1b[32mavailable" in run_on_terminal("volume", "list")
    assert "\x1b" not in run_on_terminal("volume", "list", NO_COLOR="1")
    up_host.run_berth("volume", "pause", "data")
    own_value, other_value = pty.openpty()
    up_host.popen(BERTH, "volume", "mount", "data", stderr=other_value)
    with open(own_value) as terminal, open(other_value):
        assert re.match(r" +\d+\.\d\ds  ", next(line for line in terminal if "paused" in line))


def test_apply_plans_and_sends_nothing_after_invalid_file(up_host):
    up_host.write_file("good.hcl", 'id = "data"\ntype = "csi"\ncapacity_min = "300MiB"\n')
    up_host.write_file("bad.hcl", 'id = "other"\ntype = "csi"\ncapacity_mni = "1GiB"\n')
    assert "bad.hcl:3" in up_host.run_berth("apply", "good.hcl", "bad.hcl", status=2).stderr
    assert up_host.run_berth("apply", "good.hcl", "--dry-run").stdout == \
        "volume data would be created: a new, empty disk\n"
    assert up_host.run_berth_json("volume", "list") == []
    assert [change["action"]
            for change in up_host.run_berth_json("apply", "good.hcl")] == ["created"]


def test_oversized_apply_is_sent_in_batches(up_host):
    padding = "x" * 3900
    for part in range(3):
        up_host.write_file(f"{part}.hcl", "".join(
            f'class "c{part}-{i}" {{\n parameters {{\n a = "{padding}"\n }}\n}}\n'
            for i in range(800)))
    assert len(up_host.run_berth_json("apply", "0.hcl", "1.hcl", "2.hcl")) == 2400
    assert len(set(up_host.run_berth("class", "list", "-q").stdout.split())) == 2400


def test_events_follow_streams_new_events(up_host):
    create_volume(up_host)
    assert "volume data" in up_host.run_berth("events", "volume", "data").stdout
    follower = up_host.popen(BERTH, "events", "--follow", "--json", stdout=subprocess.PIPE)
    follower.stdout.readline()
    create_volume(up_host, "later")
    assert any(json.loads(line)["name"] == "later" for line in follower.stdout)


def test_job_commands_inspect_and_stop_job(up_host):
    up_host.run_berth("apply", "-", input='''job "hello" {
      group "g" {
        task "t" {
          driver = "raw_exec"
          config {
            command = "sh"
            args    = ["-c", "echo out; echo err >&2; exec sleep 1000"]
          }
        }
      }
    }''')
    assert "1/1" in up_host.run_berth("job", "list").stdout
    assert "g[0]" in up_host.run_berth("job", "status", "hello").stdout
    follower = up_host.popen(BERTH, "job", "logs", "hello", "-f", "--stderr",
                             stdout=subprocess.PIPE)
    assert follower.stdout.readline() == "err\n"
    assert up_host.run_berth("job", "logs", "hello").stdout == "out\n"
    up_host.run_berth("job", "stop", "hello")
    assert up_host.run_berth_json("job", "list") == []


def test_backup_file_is_private(up_host):
    up_host.run_berth("backup", "saved")
    assert up_host.run_shell("test -s saved; stat -c %a saved") == "600"


def test_https_trusts_only_cluster_that_issued_token(make_fleet):
    fleet = make_fleet()
    token = fleet.run_berth("token", "create", "--role=read").stdout.strip()

    def run_remote(*arguments, token=token, **options):
        env = {"BERTH_ADDR": f"https://{fleet.server.address}:{HTTP_PORT}", "BERTH_TOKEN": token}
        return fleet.run_berth(*arguments, env=env, **options)

    assert run_remote("plugin", "list", "-q").stdout == "pool\n"
    run_remote("volume", "create", "data", status=1)
    assert "BERTH_TOKEN" in run_remote("node", "list", token="", status=1).stderr
    prefix, pin, secret = token.split("_", 2)
    unknown_client = "_".join([prefix, "0" * len(pin), secret])
    assert "was not sent" in run_remote("node", "list", token=unknown_client, status=1).stderr

    (made,) = [each for each in fleet.run_berth_json("token", "list") if each["role"] == "read"]
    fleet.run_berth("token", "revoke", made["id"])
    run_remote("node", "list", status=1)


def test_doctor_finds_leftover_mount_and_stopped_daemon(up_host):
    def get_failed_checks(**options):
        findings = up_host.run_berth_json("doctor", "--data-dir", up_host.data_dir, **options)
        return {each["check"]: each for each in findings if each["verdict"] != "ok"}

    create_volume(up_host)
    up_host.run_berth("volume", "mount", "data")
    assert get_failed_checks() == {}
    up_host.run("mount", "--mkdir", "-t", "tmpfs", "tmpfs",
                up_host.data_dir / "agent/volumes/old/mount")
    assert "old/mount" in get_failed_checks()["mounts"]["finding"]
    up_host.daemons["up"].stop()
    assert "berth up" in get_failed_checks(status=1)["daemon"]["fix"]
