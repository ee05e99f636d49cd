"""Fetch conda-forge's Redis into this Python's environment. It needs neither root nor conda."""

import asyncio
import os
import shutil
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path
from urllib.error import HTTPError

from labsupport.backends.binary import COMPLETE, FETCHED, OLDEST, version_of

PROBE_SECONDS, MOST_SECONDS = 4, 600


def fetch(into: Path = FETCHED) -> str:
    """Returns why it could not, in a few words, or "" if it did.

    The work is done in a process of its own, which an interrupt ends at once.
    """
    try:
        with tempfile.TemporaryDirectory() as cache:
            done = subprocess.run(
                [sys.executable, "-m", __name__, into, cache],
                stdout=subprocess.PIPE,
                stderr=None if sys.stderr.isatty() else subprocess.DEVNULL,  # the progress bar
                encoding="utf-8",
                timeout=MOST_SECONDS,
            )
        why = (done.stdout.strip() or "the download ended early") if done.returncode else ""
    except KeyboardInterrupt:
        why = "the download was interrupted"
    except subprocess.TimeoutExpired:
        why = f"the download took over {MOST_SECONDS // 60} minutes"
    if why:
        shutil.rmtree(into, ignore_errors=True)
    return why


async def _install(into: Path, cache: Path) -> None:
    import rattler

    channel = rattler.Channel(os.environ.get("LABSUPPORT_CONDA_CHANNEL") or "conda-forge")
    try:  # Rattler itself would try again and again.
        await asyncio.wait_for(asyncio.to_thread(_probe, channel.base_url), PROBE_SECONDS)
    except OSError as error:
        raise OSError(f"conda-forge is out of reach ({error or 'no answer'})") from None
    shutil.rmtree(into, ignore_errors=True)
    into.mkdir(parents=True)
    records = await rattler.solve(
        [channel],
        [f"redis-server >={OLDEST}"],
        gateway=rattler.Gateway(cache_dir=cache),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, into, cache_dir=cache, execute_link_scripts=False)
    if not version_of(str(into / "bin/redis-server")):
        raise OSError("conda-forge's redis-server does not run on this system")
    (into / COMPLETE).touch()


def _probe(channel: str) -> None:
    request = urllib.request.Request(f"{channel}noarch/repodata.json", method="HEAD")
    request.add_header("User-Agent", "labsupport")
    try:
        urllib.request.urlopen(request).close()
    except HTTPError as error:
        if error.code != 404:  # A channel may have only the compressed file.
            raise


async def _main(into: str, cache: str) -> None:
    try:
        await _install(Path(into), Path(cache))
    except BaseException as error:
        cause = " ".join(str(error).split())[:150] or "the download was interrupted"
        print(cause, flush=True)
        os._exit(1)  # without waiting for a thread that is still trying to connect


if __name__ == "__main__":
    asyncio.run(_main(*sys.argv[1:]))
