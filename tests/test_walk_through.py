"""Lesson 01's walk-through, typed into two terminals exactly as the notebook shows it."""

import os
import re
from contextlib import ExitStack
from pathlib import Path

import pytest

from labsupport.backends import find_binary
from labsupport.backends.private import free_port
from labsupport.classroom.cells import notebooks_in, read

PROSE = "\n".join(c.source for c in read(notebooks_in()[1]).cells if c.cell_type == "markdown")
[START] = re.findall(r"(?s)```sh\n(.*?)```", PROSE)
[SESSION] = re.findall(r"(?s)```text\n(.*?)```", PROSE)
[PORT] = re.findall(r"(?m)^port (\d+)$", START)


def keeps_to_its_own_port():
    return PORT != "6379" and re.findall(r".*redis-cli.*", SESSION) == [f"$ redis-cli -p {PORT}"]


def test_it_keeps_away_from_the_port_of_a_system_service():
    assert keeps_to_its_own_port()


@pytest.fixture
def terminal(tmp_path):
    import pexpect  # comes with IPython, except on Windows

    server = Path(find_binary().path)
    programs = tmp_path / "bin"
    programs.mkdir()
    for kind in ("server", "cli"):  # the lesson tells users of Valkey to change the names
        (programs / f"redis-{kind}").symlink_to(
            server.with_name(server.name.replace("server", kind))
        )
    env = {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}", "HOME": str(tmp_path)}
    env |= {"TERM": "dumb"}

    def run(script):
        options = {"cwd": tmp_path, "env": env, "encoding": "utf-8", "echo": False}
        child = pexpect.spawn("sh", ["-c", script], **options)
        stack.callback(child.close, force=True)
        return child

    with ExitStack() as stack:
        yield run


def last_words(child):
    words = child.read()
    child.wait()
    return words


@pytest.mark.real
def test_it_starts_a_server_logs_in_and_stops_it(terminal, tmp_path):
    assert keeps_to_its_own_port(), "or SHUTDOWN could reach a server that is not ours"
    port = str(free_port())
    start = START.replace(PORT, port)
    command, _, dialogue = SESSION.replace(PORT, port).partition("\n")
    turns = re.findall(r"(?m)^(.+?> )(.+)\n((?:[^>\n]+\n)*)", dialogue)
    assert "".join(f"{prompt}{typed}\n{reply}" for prompt, typed, reply in turns) == dialogue

    server = terminal(start)
    server.expect_exact(ready := "Ready to accept connections")
    assert ready in PROSE

    second_server = terminal(start)
    assert (taken := "Address already in use") in last_words(second_server) and taken in PROSE

    cli, expected = terminal(command.removeprefix("$ ")), ""
    for prompt, typed, reply in turns:
        cli.expect_exact(prompt)
        assert cli.before.split() == expected.split()
        cli.sendline(typed)
        expected = reply
    assert last_words(cli).split() == expected.split()

    assert "ready to exit" in last_words(server) and server.exitstatus == 0
    assert not list(tmp_path.glob("*.rdb"))
