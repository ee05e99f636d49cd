"""The widget in which the learner is the scheduler."""

from collections.abc import Callable, Sequence
from functools import partial

import ipywidgets

from labsupport.display.card import Card, grid, sentence
from labsupport.display.controls import Panel, button, row
from labsupport.display.live import show_live
from labsupport.display.timeline import told
from labsupport.display.verdict import run_card
from labsupport.race.model import Move, Race, Run


class Stepper:
    """Keeps only a list of moves, and replays them at each click: no thread is left waiting."""

    def __init__(self, race: Race, play: Callable[[Sequence[Move]], Run]) -> None:
        self.race, self.play = race, play
        self.moves: list[Move] = []
        self.panel = Panel()
        labels = {"step": "Step {}"} | ({"crash": "Crash {}"} if race.crashes else {})
        labels |= {"lose": "Lose {}'s reply"} if race.lost_replies else {}
        moves = {Move(k, n): label.format(n) for k, label in labels.items() for n in race.clients}
        moves |= {Move("lapse"): "Let time pass"} if race.lapses else {}
        self.buttons = {
            move: button(
                label,
                partial(self.make, move),
                button_style="primary" if move.kind == "step" else "",
            )
            for move, label in moves.items()
        }
        self.undo = button("Undo", lambda: self.go(self.moves[:-1]))
        self.reset = button("Reset", lambda: self.go([]))
        self.widget = ipywidgets.VBox(
            [row(*self.buttons.values(), self.undo, self.reset), self.panel]
        )
        self.go([])

    def make(self, move: Move) -> None:
        if not self.buttons[move].disabled:  # a quick second click arrives before it is greyed
            self.go([*self.moves, move])

    def go(self, moves: list[Move]) -> None:
        self.run = run = self.play(moves)
        self.moves = moves
        for move, control in self.buttons.items():
            control.disabled = move not in run.possible
        self.undo.disabled = self.reset.disabled = not moves
        self.panel.draw(self.card())

    def card(self) -> Card:
        card, upcoming = run_card(self.run, self.race), self.run.upcoming
        if upcoming and not self.run.problem:
            header = [f"{name}'s next step" for name in upcoming]
            card += grid([header, [told(step, self.run) for step in upcoming.values()]], mono=True)
        return card

    def _ipython_display_(self) -> None:
        note = sentence("In JupyterLab, buttons here step each client, undo and reset.")
        show_live(self.card() + note, self.widget, uses_the_lab=False)
