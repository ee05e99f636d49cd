"""The course's cell magics."""

import redis

from labsupport.backends.binary import how_to_install
from labsupport.display.card import boxed, sentence, shell, show
from labsupport.lab.console import converse

GATES = ("real_server", "own_server")


def gate_of(source: str) -> str:
    """The magic that keeps this cell from fakeredis, if it starts with one."""
    return next((gate for gate in GATES if source.lstrip().startswith(f"%%{gate}")), "")


def can_run(gate: str, backend: str, has_binary: bool) -> bool:
    """`%%real_server` needs `lab.redis` to be real. `%%own_server` needs `lab.launch`."""
    return has_binary if gate == "own_server" else backend != "fake"


def register(r: redis.Redis, backend: str, has_binary: bool) -> None:
    """Give this kernel the magics."""
    ipython = shell()

    def console(line: str, cell: str) -> None:
        """Run Redis commands, one on each line, as in redis-cli."""
        converse(r.connection_pool, f"{line}\n{cell}")

    def skip(line: str, cell: str) -> None:
        """Say that this cell needs a real server."""
        why = f"This cell needs a real server: {how_to_install()}. The text gives its result."
        show(boxed(sentence(why, "Skipped."), "plain"))

    def open_gate(lines: list[str]) -> list[str]:
        # Without its first line the cell is an ordinary one, and so are its errors and its output.
        gate = gate_of(lines[0] if lines else "")
        return ["\n", *lines[1:]] if gate and can_run(gate, backend, has_binary) else lines

    transforms = ipython.input_transformer_manager.cleanup_transforms
    transforms[:] = [t for t in transforms if getattr(t, "__name__", "") != "open_gate"]
    transforms.append(open_gate)
    ipython.register_magic_function(console, "cell", "redis")
    for gate in GATES:
        ipython.register_magic_function(skip, "cell", gate)
