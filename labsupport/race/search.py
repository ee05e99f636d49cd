"""Visit every state of a race. Orders that reach the same state have the same future."""

from collections import deque
from dataclasses import dataclass
from typing import Any

from labsupport.race.graph import Graph
from labsupport.race.model import Move, Problem, Unseen
from labsupport.race.play import DEADLOCK
from labsupport.race.positions import Position
from labsupport.race.rules import GAVE_UP, Rules
from labsupport.race.scheduler import FAULTS, Scheduler, World
from labsupport.race.study import ASKED, OutOfWork, Restart, Study
from labsupport.race.timeline import Timeline

POLISH = 15_000  # work to spend, after the first problem, on looking for a shorter or a surer one
Whole = tuple[Any, ...]  # a state: the world, and then each client's position


@dataclass(eq=False, slots=True)
class Choice:
    """A move, or a move and then its client's death. It belongs to one world and one position."""

    client: int | None
    moves: tuple[Move, ...]
    is_fault: bool = False
    leads_to: Any = None


class Search:
    """Orders with the fewest surprises come first, as most faults need only one or two."""

    def __init__(self, study: Study) -> None:
        self.study, self.graph = study, Graph()
        self.problems: dict[int, Problem] = {}
        self._frontier: deque[tuple[int, Choice]] = deque()
        self._states: list[Whole] = []
        self._numbers: dict[Whole, int] = {}
        self._assumed = study.assumptions()
        self._polished_at: float = float("inf")

    def run(self) -> None:
        try:
            self._begin()
            self._arrive(self.graph.add(), self._opening, None)
            self._explore()
            waited: set[int] = set()
            while not self.problems and (traps := self.graph.traps()):
                for number in (number for trap in traps for number in trap):
                    self._everyone_waits(number, again=number in waited)
                    waited.add(number)
                self._explore()
        finally:
            self._end()

    def worst(self) -> tuple[Problem, list[Move]]:
        sure = [n for n, problem in self.problems.items() if problem.status != "inconclusive"]
        number, moves = self.graph.shortest(set(sure or self.problems))
        return self.problems[number], moves

    def _begin(self) -> None:
        self.scheduler = Scheduler(self.study)
        self.rules = Rules(self.scheduler)
        self._opening = self._started()

    def _started(self) -> Whole:
        """Unless clients share something, it does not matter when each is called."""
        state = (self.scheduler.opening, *self.scheduler.positions.roots)
        for client, name in enumerate([] if self.study.shares else self.study.names):
            state = self._after(state, Choice(client, (Move("start", name),))) or state
        return state

    def _end(self) -> None:
        if hasattr(self, "scheduler"):
            self.scheduler.positions.close()

    def _state(self, number: int) -> Whole:
        return self._states[number]

    def _explore(self) -> None:
        study, edges, frontier = self.study, self.graph.edges, self._frontier
        while frontier and study.work < self._polished_at:
            number, choice = frontier.popleft()
            state, going = self._state(number), True
            while going and (after := self._after(state, choice)):
                study.work += 1
                target = self._numbers.get(after)
                edges[number].append((len(edges) if target is None else target, choice))
                if target is not None:
                    break
                state, number = after, self._add(number, choice)
                going = bool(choice := self._arrive(number, state, choice.client))

    def _add(self, parent: int, choice: Choice) -> int:
        return self.graph.add()

    def _arrive(self, number: int, state: Whole, last: int | None) -> Any:
        """Judge a new state. Returns its least surprising choice: that the same client goes on."""
        self._numbers[state] = number
        self._keep(state)
        if not number % 64:
            self._take_stock()
        is_over = all(position.done for position in state[1:])
        has_begun = number or any(position.ending for position in state[1:])
        if has_begun and self._judge(number, state, is_over):
            return None
        choices = self._choices(state, last or 0)
        self._frontier.extend((number, choice) for choice in choices[bool(number) :])
        return choices[0] if choices else None

    def _keep(self, state: Whole) -> None:
        self._states.append(state)

    def _judge(self, number: int, state: Whole, is_over: bool) -> bool:
        """Whether the order ends here."""
        problem = self.rules.judge(state[0], state[1:], is_over)
        if problem and problem is not GAVE_UP:
            self._found(number, problem)
        if problem or is_over:
            self._check_assumptions()
            self.graph.ends.add(number)
        return bool(problem or is_over)

    def _found(self, number: int, problem: Problem) -> None:
        self.problems[number] = problem
        polish = 0 if problem.status == "not_attempted" else POLISH
        self._polished_at = min(self._polished_at, self.study.work + polish)

    def _take_stock(self) -> None:
        study = self.study
        share = (study.work + study.questions * ASKED) / study.most_work
        study.sandbox.progress = share, f"{len(self.graph.edges):,} states so far"
        study.host.pulse += 1
        if share > 1 and not self.problems:
            raise OutOfWork

    def _check_assumptions(self) -> None:
        if self.study.host.unseen:
            raise Unseen(self.study.host.unseen)
        if self._assumed != self.study.assumptions():
            raise Restart

    def _choices(self, state: Whole, first: int) -> list[Choice]:
        world, plain, faults = state[0], [], []
        for position in (state[first + 1], *state[1 : first + 1], *state[first + 2 :]):
            if position not in world.choices:
                world.choices[position] = self._choices_of(world, position)
            own, faulty = world.choices[position]
            plain += own
            faults += faulty
        if self.study.race.lapses and "lapse" not in world.faults:
            if None not in world.choices:
                world.choices[None] = [
                    Choice(None, (m,), True) for m in self.scheduler.lapses(world)
                ]
                self.study.notes.could_lapse |= bool(world.choices[None])
            faults += world.choices[None]
        return plain + faults

    def _choices_of(self, world: World, position: Position) -> tuple[list[Choice], list[Choice]]:
        scheduler, client = self.scheduler, position.client
        moves, losses = scheduler.moves(world, position), scheduler.losses(world, position)
        crash = Move("crash", self.study.names[client])
        faults: list[tuple[Move, ...]] = []
        # Dying later, while others move, changes nothing: so it dies right after its own move.
        if scheduler.may_crash(world):
            acts = ("step", "lose", "start", "wake") if self.study.shares else ("step", "lose")
            faults += [(move, crash) for move in moves + losses if move.kind in acts]
        # A second client often repairs the damage and hides it, so also try without the others.
        has_begun = position.depth if self.study.shares else position.steps or position.done
        if "crash" in world.faults and not has_begun and not position.done:
            faults.append((crash,))
        faults += [(move,) for move in losses]
        self._check_assumptions()
        plain = [Choice(client, (move,)) for move in moves]
        return plain, [Choice(client, moves, True) for moves in faults]

    def _after(self, state: Whole, choice: Choice) -> Whole | None:
        client = choice.client
        if choice.leads_to is None:
            choice.leads_to = self._follow(state, choice) or ()
            self._check_assumptions()
        if not choice.leads_to:
            return None
        if client is None:
            return choice.leads_to[0], *state[1:]
        world, position = choice.leads_to
        return world, *state[1 : client + 1], position, *state[client + 2 :]

    def _follow(self, state: Whole, choice: Choice) -> Any:
        if choice.client is None:
            world = self.scheduler.pass_time(state[0], choice.moves[0])
            return world and (world, None)
        first, *crash = choice.moves
        after = self.scheduler.make(state[0], state[choice.client + 1], first)
        if not (after and crash):
            return after
        did_nothing = first.kind in ("start", "wake") and after[0].outside is state[0].outside
        return None if did_nothing or after[1].ending else self.scheduler.make(*after, crash[0])

    def _everyone_waits(self, number: int, again: bool) -> None:
        state = self._state(number)
        if all(position.ending for position in state[1:]):  # but for threads in the background
            self._judge(number, state, is_over=True)
        elif not again and any(entry.left for entry in state[0].server.keys.values()):
            self._frontier.append((number, Choice(None, (Move("wait"),))))
        else:
            self._found(number, DEADLOCK)


class Enumeration(Search):
    """Runs each order from the start, with real clients, and assumes nothing about them."""

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        self._ways: list[tuple[int, Choice | None]] = [(0, None)]

    def _begin(self) -> None:
        self._end()
        self._timeline = timeline = Timeline(self.study)
        self.scheduler = Scheduler(self.study, timeline.note)
        self.rules = Rules(self.scheduler, timeline.run)
        self._opening = self._started()

    def _add(self, parent: int, choice: Choice) -> int:
        self._ways.append((parent, choice))
        return self.graph.add()

    def _keep(self, state: Whole) -> None:
        self._take_stock()

    def _state(self, number: int) -> Whole:
        way = []
        while number:
            way.append((number, self._ways[number][1]))
            number = self._ways[number][0]
        self._begin()
        self._numbers = {(state := self._opening): 0}  # Only a loop leads to a known state.
        for number, choice in reversed(way):
            assert choice
            self._numbers[state := self._after(state, choice) or state] = number
            if self.study.race.always and number not in self.graph.ends:  # They may remember.
                self.rules.judge(state[0], state[1:], is_over=False)
        return state

    def _after(self, state: Whole, choice: Choice) -> Whole | None:
        if choice.client is not None and (move := choice.moves[0]).kind != "crash":
            world, position = state[0], state[choice.client + 1]
            options = self.scheduler.losses if move.kind in FAULTS else self.scheduler.moves
            if move not in options(world, position):
                raise Unseen(
                    f"{move.who} does not do the same each time. It depends on chance, "
                    "on the real clock or on an earlier call"
                )
        choice.leads_to = None
        after = super()._after(state, choice)
        choice.leads_to = None  # or it would keep this whole order in memory
        return after
