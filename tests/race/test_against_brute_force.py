"""The rules must see exactly the outcomes that an independent model finds."""

import os
from random import Random

import pytest

from tests.race.brute_force import DEAD, as_client, outcomes, random_program

SEEDS = int(os.environ.get("LABSUPPORT_SEEDS", 60))


def seen_by_the_rules(lab, programs, opening, reads_history=False, **faults):
    seen = set()

    def collect(run):
        if reads_history:
            assert run.moves
        results = tuple(DEAD if name in run.dead else run.results[name] for name in run.names)
        seen.add((results, frozenset((key, run.r.get(key)) for key in run.r.keys("*"))))

    clients = {f"C{number}": as_client(program) for number, program in enumerate(programs)}
    options = faults | {"lapses": "lock" if faults["lapses"] else ()}
    return seen, lab.race(clients, setup=opening, rules=[collect], **options).judge()


def case(seed, most_clients):
    rng = Random(seed)
    programs = [random_program(rng, f"C{n}") for n in range(rng.randint(2, most_clients))]
    programs = [[("incr", "a")] if set(p) == {("nap",)} else p for p in programs]
    chance = 0.3 if len(programs) == 2 else 0.1
    faults = {fault: rng.random() < chance for fault in ("crashes", "lost_replies", "lapses")}
    return programs, rng.choice([{}, {"a": 1}, {"a": 0, "b": 2}]), faults


def compare(seen, verdict, expected, deadlock):
    if deadlock:
        assert verdict.rule == "never waits for ever" and seen <= expected, verdict
    else:
        assert verdict.status != "failed" and verdict.rule in ("", "can fail"), verdict
        assert seen == expected


@pytest.mark.parametrize("seed", range(SEEDS))
def test_merged_states_give_every_outcome_and_no_other(shared_lab, seed):
    programs, opening, faults = case(seed, most_clients=3)
    found = seen_by_the_rules(shared_lab, programs, opening, **faults)
    compare(*found, *outcomes(programs, opening, **faults))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1000, 1000 + SEEDS // 4))
def test_plain_enumeration_gives_the_same(shared_lab, seed):
    programs, opening, faults = case(seed, most_clients=2)
    programs = [
        program[:2] if program[0][0] != "lock" else [*program[:2], program[-1]]
        for program in programs
    ]
    programs = [[("incr", "a")] if set(p) == {("nap",)} else p for p in programs]
    faults["lost_replies"] = False
    found = seen_by_the_rules(shared_lab, programs, opening, True, **faults)
    compare(*found, *outcomes(programs, opening, **faults))
