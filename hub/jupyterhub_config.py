"""A JupyterHub for one class on one Linux machine. docs/hub.md has the steps.

Each learner logs in with their Unix account, and gets their own copy of the course in their home.
"""

import os
import sys

c = get_config()  # noqa: F821

# Learners' passwords pass through here, so put a proxy with HTTPS in front of it.
c.JupyterHub.bind_url = "http://127.0.0.1:8000"
c.Authenticator.allowed_groups = {"learners"}

# A learner's server never downloads Redis: install the system's, for everyone.
c.Spawner.cmd = [sys.executable, "-m", "labsupport", "start", "my-course", "--hub", "--no-download"]
if course := os.environ.get("COURSE"):  # a folder with your own course, that learners can read
    c.Spawner.cmd += ["--from", os.path.abspath(course)]
c.Spawner.http_timeout = c.Spawner.start_timeout = 300  # a whole class logs in at once

# An open lesson holds its memory. Close one that has had no browser for an hour.
c.Spawner.args = ["--MappingKernelManager.cull_idle_timeout=3600"]
