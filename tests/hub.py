"""A real JupyterHub on loopback, from the config that we ship.

Only the accounts differ: a test cannot make Unix users, so each learner is a folder.
"""

import json
import os
import secrets
import shutil
import subprocess
import sys
import uuid
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil
import requests
import websocket

from labsupport import wait_until
from labsupport.backends.private import free_port

PROXY = shutil.which("configurable-http-proxy")
CONFIG = Path(__file__).parents[1] / "hub/jupyterhub_config.py"
ON_LOOPBACK = """
exec(open({config!r}).read())
c.JupyterHub.bind_url = "http://127.0.0.1:{ports[0]}"
c.JupyterHub.hub_bind_url = "http://127.0.0.1:{ports[1]}"
c.ConfigurableHTTPProxy.api_url = "http://127.0.0.1:{ports[2]}"
c.JupyterHub.authenticator_class = "dummy"
c.DummyAuthenticator.password = {password!r}
c.Authenticator.allow_all = True
c.JupyterHub.spawner_class = "simple"
c.SimpleLocalProcessSpawner.home_dir_template = {homes!r}
c.Spawner.env_keep = ["PATH", "PYTHONPATH"]
"""


class Learner:
    """A browser's session, without the browser."""

    def __init__(self, hub, name):
        self.hub, self.name, self.web = hub, name, requests.Session()
        self.web.trust_env = False
        self.home = f"{hub.address}/user/{name}"
        self.web.get(login := f"{hub.address}/hub/login")
        form = {"username": name, "password": hub.password, "_xsrf": self._xsrf("/hub/")}
        self.web.post(login, form).raise_for_status()
        self.landed = wait_until(self._landed, 300)

    def _landed(self):
        page = self.web.get(f"{self.hub.address}/hub/user/{self.name}/")
        return page.ok and "/lab" in page.url and page.url

    def _xsrf(self, path):
        return self.web.cookies.get("_xsrf", path=path)

    def run(self, code):
        """In a new kernel for lesson 00. Returns the text of all that it shows."""
        headers = {"X-XSRFToken": self._xsrf(f"/user/{self.name}/")}
        lesson = {"path": "00_start_here.ipynb", "type": "notebook", "kernel": {"name": "python3"}}
        kernel = self.web.post(f"{self.home}/api/sessions", json=lesson, headers=headers).json()[
            "kernel"
        ]
        address = f"{self.home}/api/kernels/{kernel['id']}/channels"
        cookie = requests.cookies.get_cookie_header(
            self.web.cookies, requests.Request("GET", address)
        )
        header = {"msg_id": uuid.uuid4().hex, "msg_type": "execute_request", "version": "5.3"}
        message = {"header": header, "parent_header": {}, "metadata": {}, "channel": "shell"}
        shown = ""
        link = websocket.create_connection(f"ws{address[4:]}", 300, cookie=cookie, header=headers)
        with closing(link):
            link.send(json.dumps(message | {"content": {"code": code, "silent": False}}))
            for reply in map(json.loads, link):
                content = reply["content"]
                shown += content.get("text", "") + content.get("data", {}).get("text/plain", "")
                is_ours = reply["parent_header"].get("msg_id") == header["msg_id"]
                if is_ours and content.get("execution_state") == "idle":
                    return shown

    def processes(self):
        children = psutil.Process(self.hub.process.pid).children()
        [server] = [p for p in children if p.environ().get("JUPYTERHUB_USER") == self.name]
        return [server, *server.children(recursive=True)]

    def stop(self):
        address = f"{self.hub.address}/hub/api/users/{self.name}/server"
        self.web.delete(address, headers={"X-XSRFToken": self._xsrf("/hub/")}).raise_for_status()


class Hub:
    def __init__(self, folder):
        ports, self.password = [free_port() for _ in range(3)], secrets.token_hex()
        self.address, self.homes = f"http://127.0.0.1:{ports[0]}", folder / "home"
        settings = {"config": str(CONFIG), "homes": f"{self.homes}/{{username}}"}
        (folder / "jupyterhub_config.py").write_text(
            ON_LOOPBACK.format(ports=ports, password=self.password, **settings)
        )
        with (folder / "hub.log").open("w") as log:
            command = [sys.executable, "-m", "jupyterhub"]
            # Debian's proxy needs this under a Node.js that is not Debian's.
            env = {"NODE_PATH": "/usr/share/nodejs"} | dict(os.environ)
            self.process = subprocess.Popen(command, cwd=folder, env=env, stdout=log, stderr=log)

    def answers(self):
        with suppress(requests.ConnectionError), requests.Session() as web:
            web.trust_env = False
            return web.get(f"{self.address}/hub/login").ok


@contextmanager
def running_hub(folder):
    hub = Hub(folder)
    try:
        wait_until(lambda: hub.process.poll() is not None or hub.answers(), 120)
        assert hub.process.poll() is None, (folder / "hub.log").read_text()
        yield hub
    finally:
        is_running = hub.process.poll() is None
        family = psutil.Process(hub.process.pid).children(recursive=True) if is_running else []
        hub.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            hub.process.wait(120)
        for process in [hub.process, *family]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
