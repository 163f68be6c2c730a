"""The dashboard, in headless Chromium. BERTH_SCREENSHOTS=DIRECTORY saves screenshots there."""
import contextlib
import os
import re
import shutil

import pytest
from selenium import webdriver
from selenium.common.exceptions import (ElementNotInteractableException,
                                        StaleElementReferenceException)
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

from api_client import Api
from harness import BERTH, kernel, wait_until

GIB = 1 << 30
MARKUP = '<img src=x onerror="alert(1)"><b>bold</b>'
FLAGS = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
         "--disable-background-networking", "--disable-component-update", "--hide-scrollbars"]


class Browser:
    def __init__(self, directory):
        options = webdriver.ChromeOptions()
        options.binary_location = shutil.which("chromium")
        for flag in FLAGS + [f"--user-data-dir={directory}"] + ["--no-sandbox"] * (os.geteuid()
                                                                                   == 0):
            options.add_argument(flag)
        service = Service(shutil.which("chromedriver"))
        self.driver = webdriver.Chrome(service=service, options=options)

    def open_page(self, location):
        """Returns once the old page is gone."""
        self.driver.execute_async_script("""
            addEventListener("hashchange", () => arguments[1](), {once: true});
            location.hash = "#/" + arguments[0];""", location)

    def get_text(self):
        return self.driver.execute_script("return document.body.innerText")

    def wait_for_text(self, *texts):
        for text in texts:
            wait_until(lambda: text in self.get_text(), f"the page to show {text!r}")

    def press_control(self, label, within=""):
        """By keyboard, which also shows that the control can take the focus."""
        def try_press():
            path = f"{within}//*[(self::a or self::button) and normalize-space()='{label}']"
            try:
                for control in self.driver.find_elements(By.XPATH, path)[:1]:
                    control.send_keys(Keys.ENTER)
                    return True
            except (StaleElementReferenceException, ElementNotInteractableException):
                return False
        wait_until(try_press, label)

    def type_keys(self, *keys):
        self.driver.switch_to.active_element.send_keys(Keys.CONTROL + "a" + Keys.NULL, *keys)

    def resize_window(self, width, height):
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", {
            "width": width, "height": height, "deviceScaleFactor": 1.5, "mobile": False})

    def save_screenshot(self, name):
        if directory := os.environ.get("BERTH_SCREENSHOTS"):
            self.driver.save_screenshot(f"{directory}/{name}.png")

    def list_console_errors(self):
        """Returns script errors and content security policy violations."""
        return [entry for entry in self.driver.get_log("browser") if entry["source"] != "network"]


def start_ui(host, *flags):
    ui = host.start_daemon("ui", BERTH, "ui", *flags)
    return wait_until(lambda: re.findall(r"http://\S+", ui.log))[-1]


@pytest.fixture
def open_browser(tmp_path):
    """The browser runs in the given host's network namespace, with no other network access."""
    with contextlib.ExitStack() as stack:
        def open_on(host):
            stack.enter_context(kernel.enter_network_namespace(host.pid))
            browser = Browser(tmp_path)
            stack.callback(browser.driver.quit)
            browser.resize_window(1280, 900)
            return browser
        yield open_on


def test_dashboard_shows_and_controls_cluster(make_mock_driver, make_fleet, open_browser):
    zones = {"db1": "eu-west-1a", "db2": "eu-west-1a", "web1": "eu-west-1b"}
    mock_driver = make_mock_driver("--attach-ms", 120, "--detach-ms", 80, "--max-volumes", 8,
                                   zones=zones)
    fleet = make_fleet(*zones, drivers=mock_driver.get_plugin_flags)
    api = Api(fleet.server)
    for name, host, share in [("postgres", "db1", 0.62), ("redis", "db1", 0.2),
                              ("metrics", "db2", 0.93), ("uploads", "web1", 0.4)]:
        fleet[host].run_berth("volume", "create", name, "--size", "50GiB")
        mock_driver.set_usage(api.get(f"/v1/volumes/{name}")["handle"], int(50 * GIB * share))
        fleet[host].run_berth("volume", "mount", name, f"/mnt/{name}")

    browser = open_browser(fleet.server)
    browser.driver.get(start_ui(fleet.server))
    browser.wait_for_text("eu-west-1a", "eu-west-1b", "3 of 3", "2 of 8 slots", "live")
    assert "token" not in browser.driver.current_url
    browser.save_screenshot("hosts")

    browser.press_control("postgres")
    browser.wait_for_text("31 GiB", "62%", "Last mount, on db1", "Ineligible nodes")
    fleet["db2"].run_berth("volume", "mount", "postgres", "/mnt/postgres", "--detach")
    browser.wait_for_text("Waiting: waiting for")
    fleet["db1"].run_berth("volume", "unmount", "postgres", "/mnt/postgres")
    browser.wait_for_text("Last hand-over, from db1 to db2", "detach db1", "attach db2",
                          "the driver")
    browser.press_control("Snapshot")
    browser.type_keys("before-upgrade", Keys.ENTER)
    browser.wait_for_text("before-upgrade", "62%")
    wait_until(lambda: "Cancel" not in browser.get_text())
    browser.save_screenshot("volume")

    browser.press_control("Expand")
    browser.type_keys("1 GiB", Keys.ENTER)
    browser.wait_for_text("cannot shrink")
    browser.driver.find_element(By.CSS_SELECTOR, "dialog input").click()
    browser.type_keys("60GiB", Keys.ENTER)
    wait_until(lambda: "Cancel" not in browser.get_text())
    wait_until(lambda: api.get("/v1/volumes/postgres")["capacity_bytes"] == 60 * GIB)

    mock_driver.inject_fault("CreateVolume", "INVALID_ARGUMENT", message=MARKUP, times=1)
    api.apply(volumes=[{"name": "broken", "parameters": {MARKUP: MARKUP}}])
    for width in (375, 1280):
        browser.resize_window(width, 860)
        for location in ("volumes", "events", "volume/default/broken", f"volume/default/{MARKUP}",
                         ""):
            browser.open_page(location.replace("</", "<%2F"))
            browser.wait_for_text("bold</b>")
            assert not browser.driver.find_elements(By.CSS_SELECTOR, "main img, main b")
            assert browser.driver.execute_script("return document.body.scrollWidth") <= width
            browser.save_screenshot(f"{location[:7].strip('/')}-{width}")

    browser.press_control("db1")
    browser.press_control("Drain")
    browser.press_control("Drain", "//dialog")
    browser.wait_for_text("draining", "Undrain")
    browser.save_screenshot("host")

    api.create(*(f"shard{number:03}" for number in range(60)))
    browser.press_control("Volumes")
    browser.press_control("Next")
    browser.wait_for_text("Page 2", "shard059")
    browser.driver.find_element(By.CSS_SELECTOR, "input").send_keys("shard01")
    browser.wait_for_text("shard010")
    wait_until(lambda: len(browser.driver.find_elements(By.CSS_SELECTOR, "tbody tr")) == 10)

    browser.driver.get(browser.driver.current_url.split("#")[0] + "#token="
                       + api.create_token("read"))
    browser.press_control("uploads")
    browser.wait_for_text("Holders")
    assert "Expand" not in browser.get_text()
    api.change("DELETE", "/v1/tokens/" + next(
        token["id"] for token in api.get("/v1/tokens")["items"] if token["role"] == "read"))
    api.change("POST", "/v1/volumes/uploads/protect")
    browser.wait_for_text("Not signed in")
    assert browser.list_console_errors() == []


def test_banner_is_shown_until_recovery_ends(up_host, open_browser):
    up_host.run_berth("backup", "old.backup")
    up_host.daemons["up"].stop()
    up_host.run_berth("restore", "old.backup", "--replace", "--data-dir", up_host.data_dir)
    up_host.daemons["up"].start()
    browser = open_browser(up_host)
    browser.driver.get(start_ui(up_host))
    browser.wait_for_text("Recovering:", "run: berth recover")
    browser.save_screenshot("recovery")
    up_host.run_berth("recover")
    wait_until(lambda: "Recovering:" not in browser.get_text())
    assert browser.list_console_errors() == []


def test_dashboard_url_grants_only_its_token_permissions(up_host):
    address, token = start_ui(up_host, "--role", "read").split("/#token=")

    def get_http_status(path, *flags):
        return up_host.run("curl", "-s", "-o", "/dev/null", "-w", "%{http_code}", *flags,
                           address + path).stdout

    bearer = ["-H", f"Authorization: Bearer {token}"]
    assert get_http_status("/") == get_http_status("/v1/volumes", *bearer) == "200"
    assert get_http_status("/v1/volumes") == get_http_status("/v1/volumes", "-H",
                                                             "Authorization: Bearer ") == "401"
    assert get_http_status("/v1/tokens", *bearer) == "403"
    assert get_http_status("/v1/holders", *bearer, "-d", "{}") == "404"
    assert up_host.daemons["ui"].stop() == 0
    assert Api(up_host).get("/v1/tokens")["items"] == []
