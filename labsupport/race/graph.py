"""The states that have been reached, by number, and the moves between them."""

import heapq
from collections.abc import Callable, Collection, Iterable
from typing import Any

from labsupport.race.model import Move


class Graph:
    def __init__(self) -> None:
        # For each state, where each choice leads. A choice has `moves`, and says if it `is_fault`.
        self.edges: list[list[tuple[int, Any]]] = []
        self.ends: set[int] = set()  # the states in which an order is over

    def add(self) -> int:
        self.edges.append([])
        return len(self.edges) - 1

    def orders(self) -> int:
        """The paths from the first state to an end, without going round any loop."""
        counts: list[Any] = [None] * len(self.edges)
        counts[0], stack = 0, [(0, iter(self.edges[0]))]
        while stack:
            state, ways = stack[-1]
            for target, _ in ways:
                if counts[target] is None:
                    counts[target] = 0
                    stack.append((target, iter(self.edges[target])))
                    break
            else:
                stack.pop()
                counts[state] = (state in self.ends) + sum(counts[t] for t, _ in self.edges[state])
        return counts[0]

    def shortest(self, targets: Collection[int]) -> tuple[int, list[Move]]:
        """The nearest of these states, and the way to it. Of equal ways, the one found first."""
        ways: dict[int, list[Move]] = {}
        frontier: list[tuple[int, int, list[Move]]] = [(0, 0, [])]
        while True:
            _, state, moves = heapq.heappop(frontier)
            if state in targets:
                return state, moves
            if ways.setdefault(state, moves) is moves:
                for target, choice in self.edges[state]:
                    if target not in ways:
                        way = [*moves, *choice.moves]
                        heapq.heappush(frontier, (len(way), target, way))

    def traps(self) -> list[list[int]]:
        """The groups of states that only a fault can lead out of: in them, everyone is waiting."""
        forth = [[target for target, c in edges if not c.is_fault] for edges in self.edges]
        back: list[list[int]] = [[] for _ in forth]
        for state, targets in enumerate(forth):
            for target in targets:
                back[target].append(state)
        # Whatever can reach an end is in no trap. Of the rest, keep one state from each trap: first
        # drop those that lead to an earlier one, and then those that lead to a later one.
        states: Iterable[int] = range(len(forth))
        for _ in range(2):
            marked = _reach(self.ends, back.__getitem__, set())
            states = [
                s for s in states if s not in marked and _reach([s], back.__getitem__, marked)
            ]
            states.reverse()
        return [sorted(_reach([state], forth.__getitem__, set())) for state in states]


def _reach(starts: Iterable[int], ways: Callable[[int], list[int]], marked: set[int]) -> set[int]:
    marked.update(stack := list(starts))
    while stack:
        for state in ways(stack.pop()):
            if state not in marked:
                marked.add(state)
                stack.append(state)
    return marked
