import os
import signal
import stat
import threading
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
import redis

import labsupport
from labsupport import LabError, wait_until
from labsupport.backends.private import free_port
from tests.kernels import START, gone, kernel

pytestmark = pytest.mark.real
FOLDER = "r.config_get('dir')['dir']"


def test_it_is_private(real_lab):
    r = real_lab.redis
    options = r.get_connection_kwargs()
    process = psutil.Process(r.info()["process_id"])
    assert {c.laddr.ip for c in process.net_connections()} == {"127.0.0.1"}
    assert options["password"] not in str([process.cmdline(), process.parent().cmdline(), r])
    assert stat.S_IMODE(os.stat(r.config_get("dir")["dir"]).st_mode) == 0o700
    with pytest.raises(redis.AuthenticationError):
        redis.Redis.from_url(f"redis://127.0.0.1:{options['port']}").get("shop:a")


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["restart", "kill -9", "kill -9, leaving a forked child"])
def test_servers_survive_an_interrupt_but_not_their_kernel(ending):
    with kernel() as k:
        folder = k.run(f"{START}; r.set('shop:a', 1); lab.launch()", FOLDER)
        k.run("e = lab.exercise('stock.take'); e.check(e.reference)")
        processes = k.descendants()
        assert len(processes) == 6  # the lesson's, the launched and the checks', with watchdogs
        k.manager.interrupt_kernel()
        assert k.run("", "r.get('shop:a')") == "1"
        fork = "import os, time\nif not (child := os.fork()): time.sleep(60); os._exit(0)"
        child = k.run(fork, "child") if "forked" in ending else None
        try:
            if ending == "restart":
                k.manager.restart_kernel()
            else:
                os.kill(k.manager.provisioner.pid, signal.SIGKILL)
            wait_until(lambda: all(map(gone, processes)))
        finally:
            if child:
                os.kill(child, signal.SIGKILL)
        assert not Path(folder).exists()


def test_starting_again_leaks_nothing_and_keeps_old_clients_working(real_lab):
    def use():
        lab = labsupport.start()
        lab.redis.set("shop:a", 1)
        lab.launch()
        (exercise := lab.exercise("stock.take")).check(exercise.reference)
        return len(psutil.Process().children(recursive=True)), psutil.Process().num_fds()

    r, threads = real_lab.redis, threading.active_count()
    use()  # opens what is kept for good
    first = use()
    for _ in range(5):
        processes, files = use()
        assert processes == first[0] and files <= first[1]
    wait_until(lambda: threading.active_count() <= threads)
    labsupport.start()
    assert r.dbsize() == 0


def test_a_server_that_died_is_named_and_starting_again_mends_it(real_lab):
    process = psutil.Process(real_lab.redis.info()["process_id"])
    process.kill()
    wait_until(lambda: gone(process))
    with pytest.raises(LabError, match="has stopped. Run the first cell again"):
        real_lab.redis.ping()
    labsupport.start()
    assert real_lab.redis.ping()


def test_a_bad_config_is_named_and_leaves_nothing(real_lab):
    before = psutil.Process().children(recursive=True)
    with pytest.raises(LabError, match="maxmemroy"):
        real_lab.launch("maxmemroy 1mb")
    assert psutil.Process().children(recursive=True) == before


@pytest.mark.slow
def test_thirty_kernels_at_once_get_thirty_servers():
    with ExitStack() as stack:
        kernels = [stack.enter_context(kernel(ready=False)) for _ in range(30)]
        for k in kernels:
            k.client.wait_for_ready(180)
        for number, k in enumerate(kernels):
            k.client.execute(f"{START}; r.set('shop:learner:{number}', 1)")
        for k in kernels:
            assert k.client.get_shell_msg(timeout=180)["content"]["status"] == "ok"
        facts = "r.keys(), [r.get_connection_kwargs()[k] for k in ('port', 'password')]"
        keys, logins = zip(*(k.run("", facts) for k in kernels), strict=True)
        assert list(keys) == [[f"shop:learner:{number}"] for number in range(30)]
        ports, passwords = zip(*logins, strict=True)
        assert len(set(ports)) == 30
        for port, neighbours in zip(ports, passwords[1:] + passwords[:1], strict=True):
            with pytest.raises(redis.AuthenticationError):
                redis.Redis.from_url(f"redis://:{neighbours}@127.0.0.1:{port}").keys()
        processes = [process for k in kernels for process in k.descendants()]
    wait_until(lambda: all(map(gone, processes)))


def test_a_password_line_is_followed(real_lab):
    server = real_lab.launch('requirepass first\nrequirepass "three blue mugs"')
    assert server.password == "three blue mugs" and server.client().ping()
    with pytest.raises(redis.AuthenticationError):
        server.client(password="first").ping()


def test_an_address_or_a_port_is_overruled_and_it_says_so(real_lab, capsys):
    lines = ["BIND 127.0.0.2", f"port {free_port()}"]
    server = real_lab.launch("\n".join(lines))
    listening = {c.laddr for c in psutil.Process(server.pid).net_connections()}
    assert listening == {("127.0.0.1", server.port)}
    assert server.overruled == lines
    assert capsys.readouterr().out.count("is not followed") == 2


@pytest.mark.parametrize(
    "lines",
    [
        "dir {}\nappendonly yes",
        '  "LOGFILE" {}/log',
        "cluster-enabled yes\ncluster-config-file {}/n",
    ],
)
@pytest.mark.parametrize("id", ["config.protect", "config.user"])
def test_a_checked_config_writes_nothing_outside_its_folder(real_lab, tmp_path, id, lines):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    exercise = real_lab.exercise(id)
    extra = lines.format(elsewhere)
    assert exercise.judge(lambda password: f"{exercise.reference(password)}\n{extra}")
    assert not list(elsewhere.iterdir())
