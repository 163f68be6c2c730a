"""The built-in driver stores each volume's name and spec, and creates one disk per name."""
import pytest

from harness.local_driver import CsiError, LocalDriver


@pytest.fixture
def driver(host):
    return LocalDriver(host)


def get_context(driver, volume_id):
    volume = driver.call("ControllerGetVolume", volume_id=volume_id)["volume"]
    return volume.get("volume_context", {})


def set_name(driver, volume_id, name):
    driver.call("ControllerModifyVolume", volume_id=volume_id,
                mutable_parameters={"berth.name": name})


def create_named(driver, volume_id, name):
    return driver.create(volume_id, "block", parameters={"berth.name": name})


def test_name_and_spec_are_stored_and_not_inherited(host, driver):
    expected = {"berth.name": "default/db", "berth.spec": "x" * 16384}
    reply = driver.create("v", "block", parameters={**expected, "direct_io": "false"})
    assert not reply.get("volume_context")
    driver.daemon.kill()
    driver.daemon.start()
    assert driver.call("ListVolumes")["entries"][0]["volume"]["volume_context"] == expected
    driver.create("clone", "block", volume_content_source={"volume": {"id": "v"}})
    assert get_context(driver, "clone") == {}
    set_name(driver, "v", "")
    assert get_context(driver, "v") == {"berth.spec": expected["berth.spec"]}
    driver.mount("v", "block")
    assert host.run_shell(f"losetup -nO DIO {host.list_loop_devices()[0]}") == "0"
    with pytest.raises(CsiError, match="INVALID_ARGUMENT .*16385 bytes"):
        driver.create("large", "block", parameters={"berth.spec": "x" * 16385})


def test_create_is_rejected_while_any_volume_has_name(host, driver):
    for _ in range(2):
        create_named(driver, "first", "default/db")
    with pytest.raises(CsiError, match="ALREADY_EXISTS .*disk first .*berth recover"):
        create_named(driver, "new", "default/db")
    host.run_shell(f"truncate -s 1M {driver.get_image_path('adopted')}")
    set_name(driver, "adopted", "default/db")
    with pytest.raises(CsiError, match="ALREADY_EXISTS .*did not create"):
        driver.create("adopted", "block")
    driver.call("DeleteVolume", volume_id="first")
    with pytest.raises(CsiError, match="ALREADY_EXISTS .*disk adopted"):
        create_named(driver, "new", "default/db")
    set_name(driver, "adopted", "default/other")
    create_named(driver, "new", "default/db")
    for volume_id in ("new", "adopted"):
        driver.call("DeleteVolume", volume_id=volume_id)
    assert host.run_shell(f"ls {driver.pool}/names") == ""


def test_index_entry_of_interrupted_create_does_not_hold_name(host, driver):
    create_named(driver, "interrupted", "default/db")
    host.run_shell(f"rm {driver.get_image_path('interrupted')}")
    create_named(driver, "new", "default/db")
    assert get_context(driver, "new") == {"berth.name": "default/db"}
