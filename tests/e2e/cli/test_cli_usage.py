"""Command-line handling that needs no daemon."""
import re
import shlex
import subprocess

import pytest

from harness.process import BERTH, SOURCE


@pytest.fixture
def berth(tmp_path):
    def run_berth(*words, status=0, **env):
        result = subprocess.run(
            [BERTH, *words], capture_output=True, text=True, stdin=subprocess.DEVNULL, cwd=tmp_path,
            env={"BERTH_ADDR": str(tmp_path / "no.sock"), **env})
        assert result.returncode == status, f"{words}: {result.stdout}{result.stderr}"
        return result
    return run_berth


def list_completions(berth, *words):
    return [line.split("\t")[0] for line in berth("complete", *words).stdout.splitlines()]


@pytest.mark.parametrize("line, error_text", [
    ("volum list", 'did you mean "berth volume"'),
    ("volume lsit", 'did you mean "berth volume list"'),
    ("volume ls", 'did you mean "berth volume list"'),
    ("volume", "Usage: berth volume COMMAND"),
    ("volume create", "NAME is missing"),
    ("volume create a b", 'unexpected argument "b"'),
    ("snapshot create data", "NAME is missing"),
    ("volume create a --szie 1GiB", "did you mean --size"),
    ("volume create a --size", "--size needs a value"),
    ("volume create a --size --json", "--size needs a value"),
    ("volume create a --from-snapshot ''", "--from-snapshot needs a value"),
    ("volume create a --size 1GiB --size=2GiB", "given twice"),
    ("volume create a --size lots", "--size"),
    ("volume create a --size 0", "more than 0"),
    ("volume create a --timeout soon", "--timeout"),
    ("volume create a --access everyone", "single-node-writer"),
    ("volume create a --owner postgres", "takes numbers"),
    ("volume create a --owner 1:-1", "takes numbers"),
    ("volume create a --mode 999", "octal"),
    ("volume create a --parameter fast", "KEY=VALUE"),
    ("volume create ../a", "../a"),
    ("volume list -n a/b", "namespace"),
    ("volume status ''", "is empty"),
    ("volume delete a ''", "unexpected"),
    ("volume release a --detached", "needs the --node"),
    ("node fence a --is-off=false", "takes no value"),
    ("token create", "--role"),
    ("apply missing.hcl", "missing.hcl"),
    ("backup /dev/null", "not a regular file"),
    ("completion csh", "bash, zsh or fish"),
])
def test_usage_error_is_reported_with_status_2(berth, line, error_text):
    result = berth(*shlex.split(line), status=2)
    assert error_text in result.stderr
    assert not result.stdout


@pytest.mark.parametrize("env, error_text", [
    ({"BERTH_ADDR": "http://127.0.0.1:1"}, "https://HOST:PORT"),
    ({"BERTH_ADDR": "/" + "x" * 200}, "longer than"),
    ({"BERTH_TOKEN": "a\r\nHost: b"}, "BERTH_TOKEN"),
])
def test_invalid_settings_are_rejected(berth, env, error_text):
    assert error_text in berth("volume", "list", status=2, **env).stderr


def test_missing_daemon_error_suggests_start_command(berth):
    assert "berth up" in berth("volume", "create", "a", "--timeout=50ms", status=1).stderr


def test_errors_escape_terminal_control_characters(berth):
    assert '"?[2J?é"' in berth("\x1b[2J\u009bé", status=2).stderr.replace("??", "?")


def test_output_write_error_fails_command():
    with open("/dev/full", "w") as full:
        assert subprocess.run([BERTH, "version"], stdout=full).returncode == 1


def test_completion_follows_verb_table(berth):
    assert list_completions(berth, "vo") == ["volume"]
    assert list_completions(berth, "volume", "de") == ["deregister", "delete"]
    assert list_completions(berth, "volume", "create", "a", "--si") == ["--size"]
    assert list_completions(berth, "apply", "a.hcl", "") == [":paths"]
    assert list_completions(berth, "volume", "status", "") == []
    assert "complete" not in list_completions(berth, "")


@pytest.mark.parametrize("script", [
    'source <(berth completion bash); COMP_WORDS=(berth volume exp); COMP_CWORD=2; _berth;'
    'echo "${COMPREPLY[@]}"',
    "fish --no-config -c 'berth completion fish | source; complete -C \"berth volume exp\"'",
    "zsh -fc 'compdef() {}; _describe() { print -l ${(M)${(P)2}:#exp*} };"
    "source <(berth completion zsh); words=(berth volume exp); CURRENT=3; _berth'",
], ids=["bash", "fish", "zsh"])
def test_each_shell_completes(script, tmp_path):
    output = subprocess.check_output(
        ["bash", "-c", script], text=True,
        env={"PATH": f"{BERTH.parent}:/usr/bin:/bin", "HOME": str(tmp_path)})
    assert re.fullmatch(r"expand([\t:]Expand .*)?\n", output)


def find_commands(text):
    """The words of each berth command that starts a line, or follows a prompt or a pipe."""
    for line in re.findall(r"(?m)(?:^\s*|\$ |\| |sudo )berth +([a-z].*)",
                           text.replace("\\\n", " ")):
        yield shlex.split(re.split(r" -- | [|&>#]|;|   ", line)[0])


def test_manual_pages_render_and_their_examples_parse(berth, tmp_path):
    berth("manual", tmp_path)
    pages = sorted(tmp_path.glob("*.1"))
    assert {"berth.1", "berth-volume-create.1", "berth-up.1"} <= {page.name for page in pages}
    rendered = subprocess.run(["groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=300n", *pages],
                              capture_output=True, text=True, check=True)
    assert not rendered.stderr
    examples = "".join(re.findall(r"(?s)\nEXAMPLES\n(.*?)\n\n", rendered.stdout + "\n"))
    commands = list(find_commands(examples.replace("       berth", "\nberth")))
    assert len(commands) > 40
    for words in commands:
        berth(*words, "--help")


def test_commands_suggested_in_messages_exist_with_their_flags(berth):
    source = "".join(path.read_text() for path in SOURCE.glob("src/**/*.c"))
    nouns = "volume|snapshot|class|job|node|plugin|token"
    advice = set(re.findall(rf"berth ((?:{nouns}) [a-z]+(?: %s| --[a-z-]+(?: [\w%]+)?)*)",
                            re.sub(r'"\s+"', "", source)))
    assert len(advice) > 20
    for line in advice:
        berth(*line.split(), "--help")


def test_commands_in_docs_exist_with_their_flags(berth):
    checked = 0
    for page in [*SOURCE.glob("*.md"), *SOURCE.glob("docs/*.md")]:
        text = page.read_text()
        code = re.findall(r"(?ms)^```(?:sh|bash|console)\n(.*?)^```", text)
        code += re.findall(r"(?m)^    .*", re.sub(r"(?ms)^```.*?^```", "", text))
        for words in find_commands("\n".join(code)):
            berth(*words, "--help")
            checked += 1
    assert checked > 30
