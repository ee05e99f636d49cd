"""Small programs, and every outcome that they can have. Nothing here is shared with the checker.

A program is a list of instructions. `as_client` runs it against Redis. `outcomes` runs the same
instructions on plain dicts, in every order, one command at a time.
"""

import time
from contextlib import suppress

import redis

KEYS = ("a", "b")
LOCK = "lock"


def random_program(rng, name):
    def simple():
        key = rng.choice(KEYS)
        return rng.choice(
            [
                ("get", key),
                ("get", key),
                ("set", key, rng.randint(0, 2)),
                ("set_last_plus_1", key),
                ("incr", key),
                ("del", key),
                ("nap",),
                ("cas", key, rng.choice([1, 2, None])),
                ("await", key, rng.choice([2, 3, None]), rng.random() < 0.7),
            ]
        )

    program = [simple() for _ in range(rng.randint(1, 3))]
    if rng.random() < 0.4:
        lock = ("lock", name, rng.choice([1, 2, 4, None]), rng.random() < 0.7)
        program = [lock, *program[:2], ("del", LOCK)]
    return program


def as_client(program):
    def client(r):
        seen = []
        for op, *args in program:
            seen += INSTRUCTIONS[op](r, seen[-1] if seen else 0, *args)
        return tuple(seen)

    return client


def _retry(attempt, tries, naps):
    if tries is None:
        while not attempt():
            if naps:
                time.sleep(0.001)
        return [1]
    for _ in range(tries):
        if attempt():
            return [1]
        if naps:
            time.sleep(0.001)
    return [0]


def _compare_and_set(r, key):
    with r.pipeline() as pipe, suppress(redis.WatchError):
        pipe.watch(key)
        value = int(pipe.get(key) or 0)
        pipe.multi()
        pipe.set(key, value + 1)
        pipe.execute()
        return True
    return False


def _quietly(reply):
    return []


INSTRUCTIONS = {
    "get": lambda r, last, key: [int(r.get(key) or 0)],
    "set": lambda r, last, key, value: _quietly(r.set(key, value)),
    "set_last_plus_1": lambda r, last, key: _quietly(r.set(key, last + 1)),
    "incr": lambda r, last, key: [r.incr(key)],
    "del": lambda r, last, key: _quietly(r.delete(key)),
    "nap": lambda r, last: _quietly(time.sleep(0.001)),
    "cas": lambda r, last, key, tries: _retry(lambda: _compare_and_set(r, key), tries, False),
    "await": lambda r, last, key, tries, naps: _retry(lambda: r.exists(key), tries, naps),
    "lock": lambda r, last, name, tries, naps: _retry(
        lambda: r.set(LOCK, name, nx=True, ex=3600), tries, naps
    ),
}

# The model. A client is (instruction, phase within it, failed tries, value read, what it has seen,
# the key that it watches, whether that key was touched, whether it has sent anything).
FRESH = (0, 0, 0, 0, (), None, False, False)
DEAD = "dead"


def _step(program, client, data):
    """One command. Returns the client, the data, and the key that was written, if any."""
    at, phase, failed, value, seen, watched, touched, _ = client
    (op, key, *args), data, written = program[at], dict(data), None
    told, succeeded = (), None
    if op == "get":
        told = (data.get(key, 0),)
    elif op in ("set", "set_last_plus_1", "incr"):
        last = seen[-1] if seen else 0
        data[key] = args[0] if op == "set" else (last if op != "incr" else data.get(key, 0)) + 1
        told, written = (data[key],) if op == "incr" else (), key
    elif op == "del":
        written = key if data.pop(key, None) is not None else None
    elif op == "await":
        succeeded = key in data
    elif op == "lock":
        if succeeded := LOCK not in data:
            data[LOCK] = key
    elif phase == 0:
        return (at, 1, failed, 0, seen, key, False, True), data, None
    elif phase == 1:
        return (at, 2, failed, data.get(key, 0), seen, watched, touched, True), data, None
    elif succeeded := not touched:
        data[key], written = value + 1, key
    if succeeded is False and (args[0] is None or failed + 1 < args[0]):
        return (at, 0, 0 if args[0] is None else failed + 1, 0, seen, None, False, True), data, None
    told = told if succeeded is None else (int(succeeded),)
    return (at + 1, 0, 0, 0, seen + told, None, False, True), data, written


def outcomes(programs, opening, crashes=False, lost_replies=False, lapses=False):
    """Each way to end, as (results, data), and whether some order can only wait for ever."""
    naps_last = [program[-1] == ("nap",) for program in programs]
    programs = [[i for i in program if i != ("nap",)] for program in programs]

    def is_done(number, client):
        return client == DEAD or client[0] == len(programs[number])

    def after(state, number, client, data, written, fault=None):
        clients = list(state[0])
        clients[number] = client
        for other, c in enumerate(clients):
            if c != DEAD and written and c[5] == written:
                clients[other] = (*c[:6], True, c[7])
        return tuple(clients), frozenset(data.items()), state[2] | ({fault} if fault else set())

    def successors(state):
        """Pairs of a state, and whether it takes a fault to get there."""
        clients, data, used = state
        for number, client in enumerate(clients):
            if is_done(number, client):
                continue
            if "crash" in used and not client[7]:
                yield after(state, number, DEAD, dict(data), None), True
            moved, changed, written = _step(programs[number], client, data)
            steps = [(after(state, number, moved, changed, written), False)]
            if lost_replies and "lose" not in used:
                again = (*FRESH[:7], True)  # The error leaves the function, which is called again.
                if programs[number][client[0]][0] == "cas" and client[1]:
                    # While a key is watched, redis-py turns the error into a WatchError.
                    aborted = (client[0], 2, *client[2:6], True, True)
                    again = _step(programs[number], aborted, data)[0]
                steps.append((after(state, number, again, changed, written, "lose"), True))
            for step, is_fault in steps:
                yield step, is_fault
                now = step[0][number]
                gave_up_in_its_sleep = is_done(number, now) and (
                    naps_last[number]
                    or programs[number][-1][0] == "await"
                    and programs[number][-1][3]
                    and now[4][-1] == 0
                )
                is_alive = not is_done(number, now) or gave_up_in_its_sleep
                if crashes and "crash" not in used and is_alive:
                    yield after(step, number, DEAD, dict(step[1]), None, "crash"), True
            # One who asks for ever outlasts a lease, unless its holder is only being slow.
            op, _, *args = programs[number][client[0]]
            if op == "lock" and args[0] is None and client[7] and LOCK in dict(data):
                holder = int(dict(data)[LOCK].removeprefix("C"))
                if holder == number or is_done(holder, clients[holder]):
                    yield (clients, frozenset(i for i in data if i[0] != LOCK), used), False
        if lapses and "lapse" not in used and LOCK in dict(data):
            yield (clients, frozenset(i for i in data if i[0] != LOCK), used | {"lapse"}), True

    start = (FRESH,) * len(programs), frozenset(opening.items()), frozenset()
    found, stack, seen, deadlock = set(), [start], {start}, False
    while stack:
        clients, data, used = state = stack.pop()
        if all(is_done(*pair) for pair in enumerate(clients)):
            results = tuple(c if c == DEAD else c[4] for c in clients)
            found.add((results, frozenset((key, str(value)) for key, value in data)))
            continue
        following = list(successors(state))
        if all(step == state for step, is_fault in following if not is_fault):  # Everyone waits.
            if LOCK in dict(data):
                following.append(((clients, frozenset(i for i in data if i[0] != LOCK), used), 0))
            else:
                deadlock = True
        stack += [step for step, _ in following if step not in seen and not seen.add(step)]
    return found, deadlock
