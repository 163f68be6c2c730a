"""The documented examples, run as written."""
import re

import pytest

from harness.process import BUILD, SOURCE


def test_volume_lifecycle_examples_print_documented_output(up_host):
    """Each line that the page shows under a command starts a line of its output, in order."""
    page = (SOURCE / "docs/volumes.md").read_text()
    for text, name in re.findall(r"(?ms)^```hcl\n(# (\S+)\n.*?)^```", page):
        up_host.write_file(name, text)
    sessions = "".join(re.findall(r"(?ms)^```console\n(.*?)^```", page))
    steps = [step.splitlines() for step in re.split(r"(?m)^\$ ", sessions)[1:]]
    assert len(steps) > 20
    outputs = up_host.run_shell("\n".join(f"{step[0]}\necho ===" for step in steps)).split("===")

    for (command, *shown), output in zip(steps, outputs):
        lines = (" ".join(line.split()) for line in output.splitlines())
        for expected in shown:
            assert any(line.startswith(" ".join(expected.split())) for line in lines), \
                f"`{command}` does not print {expected!r}:\n{output}"


@pytest.fixture
def quickstart(host):
    """The script, with the build that is being tested and with the packages left alone."""
    script = host.write_file("source/scripts/quickstart",
                             (SOURCE / "scripts/quickstart").read_text())
    host.write_file("source/scripts/dependencies", "#!/bin/sh\n")
    host.write_file("tools/cmake", '#!/bin/sh\n[ "$1" = --build ] || exec /usr/bin/cmake "$@"\n')
    host.run_shell("chmod +x source/scripts/* tools/cmake; mkdir build; touch build/build.ninja")
    host.write_file("build/cmake_install.cmake",
                    (BUILD / "cmake_install.cmake").read_text().replace(
                        f'file(WRITE "{BUILD}/', f'file(WRITE "{host.directory}/build/'))
    env = {"PREFIX": f"{host.directory}/prefix", "BERTH_BUILD": f"{host.directory}/build",
           "PATH": f"{host.directory}/tools:/usr/bin"}
    return lambda: host.run(script, env=env).stdout


def test_quickstart_is_idempotent(host, quickstart):
    assert "cat /mnt/data/note\nhello\n" in quickstart()
    assert host.run_shell("cd prefix; find . -not -type d") == "./bin/berth"
    assert not [path for path in host.list_mounts() if "/agent/volumes/" in path]

    host.start_daemon("up", "berth", "up")
    host.run_berth("run", "-v", "data:/mnt/data", "--", "sh", "-c", "echo mine > /mnt/data/note")
    assert "cat /mnt/data/note\nmine\n" in quickstart()
    assert host.daemons["up"].is_running


def test_every_link_resolves_to_file_and_heading():
    for page in [*SOURCE.glob("*.md"), *SOURCE.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (path or page.name)
            assert target.exists(), f"{page.name}: {path}"
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
                              for heading in headings], f"{page.name}: {path}#{anchor}"
