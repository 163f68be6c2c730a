"""Docker and Podman delete no volume by accident, and get no empty local volume for berth's."""
import pytest

from harness import IMAGE, start_docker, wait_until
from job_files import format_job
from mock_driver import CREATE, DELETE
from systemd_units import boot_single_node, enable_docker, enable_podman, write_config
from volume_plugin import (PLUGIN_SOCKET, call_plugin, create_volume, run_container_script,
                           run_docker, set_up_podman, start_idle_container)

SMALL = ("--size", "16MiB", "--fs", "ext4")
DELETABLE = ("-o", "delete_with_engine=true")


def get_berth_names(host):
    return {volume["name"] for volume in host.run_berth_json("volume", "list")}


def get_drivers(host, engine="docker"):
    """The driver of each volume that the engine lists, by name."""
    output = host.run(engine, "volume", "ls", "--format", "{{.Name}} {{.Driver}}").stdout
    return dict(line.split() for line in output.splitlines())


def test_podman_prune_deletes_only_volumes_that_podman_used(up_host):
    start_docker(up_host)
    set_up_podman(up_host)
    create_volume(up_host, "data")
    create_volume(up_host, "dockers", *DELETABLE)
    create_volume(up_host, "mounted", *DELETABLE)
    create_volume(up_host, "created", *DELETABLE, engine="podman")
    run_docker(up_host, "volume", "create", "-d", "berth", "-o", "volume=data", "alias")
    start_idle_container(up_host, "writer")
    run_docker(up_host, "exec", "writer", "sh", "-c", "echo kept > /data/note")
    up_host.run("podman", "volume", "reload")
    run_container_script(up_host, "mounted", "true", engine="podman")
    up_host.daemons["up"].restart()

    up_host.run("podman", "volume", "prune", "-f", status=None)
    assert get_berth_names(up_host) == {"data", "dockers"}
    run_docker(up_host, "restart", "writer")
    for engine in ("docker", "podman"):
        assert get_drivers(up_host, engine) == dict.fromkeys(("data", "dockers", "alias"), "berth")
        assert run_container_script(up_host, "data", "cat /data/note",
                                    engine=engine).stdout == "kept\n"
    run_docker(up_host, "volume", "rm", "dockers", "alias")
    assert get_berth_names(up_host) == {"data"}
    assert call_plugin(up_host, "Get", Name="alias")[0] != 200


def test_podman_system_prune_ends_and_names_are_reloaded(up_host):
    set_up_podman(up_host)
    create_volume(up_host, "data", engine="podman")
    create_volume(up_host, "held", *DELETABLE, engine="podman")
    up_host.run_berth("volume", "mount", "held", "/mnt/held")
    run_container_script(up_host, "data", "echo kept > /data/note", engine="podman")
    up_host.run("podman", "volume", "create", "local")
    up_host.run("podman", "system", "prune", "--volumes", "-f", status=None)
    wait_until(lambda: get_drivers(up_host, "podman") == {"data": "berth", "held": "berth"},
               "a reload")
    assert run_container_script(up_host, "data", "cat /data/note",
                                engine="podman").stdout == "kept\n"


def test_remove_deletes_only_volume_that_this_host_used(fleet):
    a, b = fleet.agents
    options = {"size": "16MiB", "fs_type": "ext4", "delete_with_engine": "true"}

    def remove_volume(host):
        for action in ("Get", "Remove"):
            assert call_plugin(host, action, Name="data")[0] == 200

    assert call_plugin(a, "Create", Name="data", Opts=options)[0] == 200
    remove_volume(b)
    assert get_berth_names(fleet) == {"data"}

    fleet.run_berth("volume", "delete", "data")
    assert call_plugin(b, "Create", Name="data", Opts=options)[0] == 200
    remove_volume(a)
    assert get_berth_names(fleet) == {"data"}
    remove_volume(b)
    assert get_berth_names(fleet) == set()


def test_removed_name_gives_kept_data(up_host):
    start_docker(up_host)
    create_volume(up_host, "data")
    run_container_script(up_host, "data", "echo kept > /data/note")
    run_docker(up_host, "volume", "rm", "data")
    assert get_drivers(up_host) == {}
    assert run_container_script(up_host, "data", "cat /data/note").stdout == "kept\n"
    assert get_drivers(up_host) == {"data": "berth"}


def test_failed_or_deleting_volume_fails_container(single_node):
    host = single_node.host
    start_docker(host)
    create_command = ("docker", "volume", "create", "-d", "berth", "-o", "plugin=cloud", "data")
    single_node.mock_driver.inject_fault(CREATE, "INVALID_ARGUMENT", message="no such disk type",
                                         times=1)
    host.run(*create_command, status=1)
    assert "no such disk type" in run_container_script(host, "data", "true", status=125).stderr
    run_docker(host, "volume", "rm", "data")
    host.run(*create_command)
    run_container_script(host, "data", "true")

    single_node.mock_driver.inject_fault(DELETE, "UNAVAILABLE")
    wait_until(lambda: not host.run_berth_json("volume", "status", "data")["holders"],
               "the release")
    single_node.run_berth("volume", "delete", "data", "--detach")
    assert "being deleted" in run_container_script(host, "data", "true", status=125).stderr
    assert get_drivers(host) == {"data": "berth"}


def test_unknown_name_fails_container_while_server_is_down(fleet):
    host = fleet["a"]
    start_docker(host)
    host.daemons["agent"].stop()
    fleet.run_berth("volume", "create", "data", *SMALL)
    fleet.server.daemons["server"].stop()
    host.daemons["agent"].start()

    assert "cannot tell whether data" in run_container_script(host, "data", "true",
                                                              status=125).stderr
    create_volume(host, "requested", "-o", "owner=70:71")  # Docker sends no Create after the Get
    create_volume(host, "invalid", "-o", "sise=1")
    run_docker(host, "volume", "create", "-d", "berth", "-o", "volume=data", "alias")
    run_docker(host, "volume", "create", "-d", "berth", "defaults")
    run_container_script(host, "cache", "true", status=125)

    fleet.server.daemons["server"].start()
    wait_until(lambda: host.try_run("berth", "node", "list"), "the agent to reconnect")
    assert "/dev/loop" in run_container_script(host, "data", "grep /data /proc/mounts").stdout
    assert run_container_script(host, "requested", "stat -c %u:%g /data").stdout == "70:71\n"
    assert 'did you mean "size"' in run_container_script(host, "invalid", "true", status=125).stderr
    run_container_script(host, "alias", "echo kept > /data/note")
    assert run_container_script(host, "data", "cat /data/note").stdout == "kept\n"
    wait_until(lambda: get_berth_names(fleet) == {"data", "requested", "defaults"})
    wait_until(lambda: call_plugin(host, "Get", Name="cache")[0] != 200, "cache to be denied")
    run_container_script(host, "cache", "true")
    assert get_drivers(host)["cache"] == "local"


def test_second_create_replaces_failed_volume(up_host):
    start_docker(up_host)
    up_host.run("docker", "volume", "create", "-d", "berth", "-o", "size=1000TiB", "data", status=1)
    create_volume(up_host, "data")  # Docker sends no Create after the confirmed Get
    run_container_script(up_host, "data", "true")
    assert up_host.run_berth_json("volume", "status", "data")["capacity_bytes"] == 16 << 20


def test_failed_adoption_cannot_be_removed_and_shadowed(single_node):
    host = single_node.host
    start_docker(host)
    single_node.apply_volume('external_id = "mistyped"', status=1)
    assert "berth volume deregister" in host.run("docker", "volume", "rm", "data", status=1).stderr
    run_container_script(host, "data", "true", status=125)
    assert get_drivers(host) == {"data": "berth"}


def test_engine_cannot_delete_volume_of_waiting_job(up_host):
    start_docker(up_host)
    create_volume(up_host, "data", *DELETABLE)
    run_container_script(up_host, "data", "echo kept > /data/note")
    request = 'volume "data" {\n type = "csi"\n source = "data"\n}\n'
    text = format_job("true", job='datacenters = ["elsewhere"]', group=request)
    up_host.run_berth("apply", up_host.write_file("job.hcl", text), "--detach")
    assert "job app" in up_host.run("docker", "volume", "rm", "data", status=1).stderr
    assert run_container_script(up_host, "data", "cat /data/note").stdout == "kept\n"
    up_host.run_berth("job", "stop", "app")
    run_docker(up_host, "volume", "rm", "data")
    assert get_berth_names(up_host) == set()


def test_local_volumes_work_while_server_is_down(make_fleet):
    fleet = make_fleet("a")
    host = fleet["a"]
    start_docker(host)
    fleet.server.daemons["server"].stop()
    run_docker(host, "volume", "create", "my-shop_data")
    run_docker(host, "run", "--rm", "--network=none", "-v", "my-shop_data:/data", IMAGE, "true")
    # An anonymous volume, and the name that Compose 1 tries before my-shop_data.
    for name in ("0f" * 32, "myshop_data"):
        assert call_plugin(host, "Get", Name=name)[0] != 200
    assert get_drivers(host) == {"my-shop_data": "local"}


def test_repeated_get_without_body_is_not_reported_as_absent(up_host):
    curl_timed_out = 28
    up_host.run("curl", "-s", "--max-time", "0.3", "--unix-socket", PLUGIN_SOCKET, "-X", "POST",
                "-H", "Accept: application/vnd.docker.plugins.v1.2+json",
                "http://plugin/VolumeDriver.Get", status=curl_timed_out)
    assert call_plugin(up_host, "List")[0] == 200


def test_shadowing_local_volume_is_reported(up_host):
    start_docker(up_host)
    set_up_podman(up_host)
    for engine in ("docker", "podman"):
        for name in ("data", "unrelated"):
            up_host.run(engine, "volume", "create", name)
    up_host.run_berth("volume", "create", "data", *SMALL)
    get_drivers(up_host)
    wait_until(lambda: "local volume data shadows" in up_host.daemons["up"].log, "the warning")
    findings = up_host.run_berth_json("doctor", "--data-dir", up_host.data_dir, status=1)
    assert [(each["check"], each["finding"]) for each in findings if "shadow" in each["finding"]] \
        == [(engine, "its local volume data shadows berth's volume of that name")
            for engine in ("docker", "podman")]


@pytest.fixture
def systemd_host(network):
    """berth.service, with a volume named data that holds a note."""
    host = boot_single_node(network)
    host.run_berth("volume", "create", "data", *SMALL)
    host.run_berth("run", "-v", "data:/mnt/data", "--", "sh", "-c", "echo kept > /mnt/data/note")
    return host


def test_dockerd_waits_for_berth_that_cannot_start(systemd_host):
    host = systemd_host
    enable_docker(host)
    run_container_script(host, "data", "true")
    write_config(host, "misspelled = 1\n")
    host.run_systemctl("stop", "docker", "berth")
    host.run_systemctl("start", "--no-block", "docker")
    reader = host.start_daemon("reader", "docker", "run", "--network=none", "-v", "data:/data",
                               IMAGE, "cat", "/data/note")
    wait_until(lambda: host.read_journal().count("misspelled") >= 2, "berth to be started twice")
    write_config(host)
    assert (reader.wait(), reader.log) == (0, "kept\n")


def test_podman_reload_while_berth_is_stopped_keeps_volumes(systemd_host):
    host = systemd_host
    enable_podman(host)
    host.run_systemctl("stop", "berth-podman", "berth")
    host.run("podman", "volume", "reload")
    assert get_drivers(host, "podman") == {"data": "berth"}

    host.run_systemctl("stop", "berth.socket", "berth")
    host.run_systemctl("start", "berth-podman", status=1)
    host.run_systemctl("stop", "berth-podman")
    assert host.try_run("podman", "volume", "exists", "data")


def test_restart_after_upgrade_starts_socket(systemd_host):
    systemd_host.run_systemctl("stop", "berth.socket")
    systemd_host.run_systemctl("try-restart", "berth")
    systemd_host.run_systemctl("is-active", "berth.socket")
    assert call_plugin(systemd_host, "Get", Name="data")[0] == 200


def test_systemd_socket_is_no_plugin_if_plugin_is_disabled(systemd_host):
    write_config(systemd_host, 'docker_socket = ""\n')
    systemd_host.run_systemctl("restart", "berth")
    assert call_plugin(systemd_host, "List")[0] == 404
