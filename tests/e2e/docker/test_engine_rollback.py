"""The volume plugin while the leader's records are rolled back."""
from harness import start_docker, wait_until
from volume_plugin import call_plugin, create_volume, run_container_script, set_up_podman


def test_engines_keep_names_that_restored_leader_lacks(make_fleet):
    fleet = make_fleet("a")
    host, server = fleet["a"], fleet.server
    start_docker(host)
    set_up_podman(host)
    fleet.run_berth("backup", fleet.network.directory / "backup")
    create_volume(host, "later")
    host.run("podman", "volume", "reload")

    server.daemons["server"].kill()
    server.run_berth("restore", fleet.network.directory / "backup", "--replace", "--data-dir",
                     server.data_dir, "--key-file", server.directory / "berth.key")
    server.daemons["server"].start()
    wait_until(lambda: host.try_run("berth", "node", "list"), "the agent to reconnect")

    host.run("podman", "volume", "reload")
    assert host.try_run("podman", "volume", "exists", "later")
    assert call_plugin(host, "Get", Name="later")[0] == 200
    assert "cannot tell whether unknown" in run_container_script(host, "unknown", "true",
                                                                 status=125).stderr
