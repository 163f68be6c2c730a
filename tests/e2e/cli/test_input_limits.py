"""Input past a stated limit is refused by name, within a bound on processor time."""
import os

import pytest

from api_client import Api, ApiError
from harness import BERTH

MIB = 1 << 20
TASK = 'task "t" {\ndriver = "raw_exec"\nconfig { command = "x" }\n}'
GROUPS = "".join(f'group "g{number}" {{\ncount = 10000\n{TASK}\n}}\n' for number in range(2000))
ALIAS_EXPANSION = "a0: &a0 [x, x]\n" + "".join(
    f"a{level}: &a{level} [*a{level - 1}, *a{level - 1}]\n" for level in range(1, 60))

FILES = {
    "large.hcl": ('id = "a"\n#' + "x" * 4 * MIB, "4MiB"),
    "deep.hcl": ("a = " + "[" * MIB, "64"),
    "deep-blocks.hcl": ("a {\n" * 100000, "64"),
    "deep.json": ('{"a":' * 100000, "64"),
    "deep.yaml": ("kind: List\nitems: " + "[" * MIB, "64"),
    "aliases.yaml": ("kind: Secret\n" + ALIAS_EXPANSION, "limit"),
    "name.hcl": (f'id = "{"a" * 129}"', "128"),
    "tasks.hcl": ('job "j" {\n' + GROUPS + "}", "100000"),
}


def get_usage_error(host, *arguments):
    return host.run("prlimit", "--cpu=20", BERTH, *arguments, status=2).stderr


def test_file_over_limit_changes_nothing(up_host):
    good = up_host.write_file("good.hcl", 'id = "good"')
    for name, (text, limit) in FILES.items():
        errors = get_usage_error(up_host, "apply", good, up_host.write_file(name, text))
        assert name in errors and limit in errors.split(name)[1], errors
    os.truncate(up_host.write_file("export.yaml", "kind: List\n"), 128 * MIB + 1)
    assert "128MiB" in get_usage_error(up_host, "apply", good, "export.yaml")
    assert "128MiB" in get_usage_error(up_host, "apply", "/dev/zero")
    assert "4MiB" in get_usage_error(up_host, "up", "--config", "large.hcl")
    assert "128" in get_usage_error(up_host, "volume", "create", "a" * 129)
    assert up_host.run_berth_json("volume", "list") == []
    up_host.run_berth("volume", "create", "a" * 128, "--size", "300MiB")


def test_request_over_limit_changes_nothing(up_host):
    api = Api(up_host)
    for text, limit in [(" " * (8 * MIB + 1), "413"), ('{"volumes":' + "[" * 100000, "depth"),
                        ('{"volumes":[' + "{}," * MIB + "{}]}", "250000")]:
        response = up_host.run("curl", "-s", "--unix-socket", "/run/berth/berth.sock",
                               "--data-binary", "@" + up_host.write_file("body", text),
                               "http://berth/v1/apply").stdout
        assert limit in response
    [change] = api.apply(volumes=[{"name": "a" * 129}])
    assert change["state"] == "failed" and "128" in str(change)
    with pytest.raises(ApiError, match="404"):
        api.get("/v1/volumes/" + "a" * 4096)
    assert api.list_names("/v1/volumes") == []
