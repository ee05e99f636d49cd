"""Stop a replay whose checkout raises, never returns or is interrupted, and say where it was."""

import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from labsupport.errors import LabError, interrupted
from labsupport.race.blame import their_line
from labsupport.race.model import Unseen
from labsupport.sale.checkout import Checkout

PATIENCE = 100  # calls in a row that get nowhere
AFTERWARDS = "The next replay starts with a fresh shop."


class Endless(BaseException):
    """A stage is getting nowhere. It is no `Exception`, so that the stage cannot swallow it."""


class Stages:
    """Calls a checkout's stages, and remembers which of them a mishap came from."""

    def __init__(self, checkout: Checkout) -> None:
        self._checkout = checkout
        self._cut_short: Counter[object] = Counter()
        self._error: BaseException | None = None
        self._where = ""

    def call(self, stage: str, subject: str, *args: Any) -> Any:
        # Faults end an endless loop too, and the bank would then call again for ever.
        # A sweep is exempt: with a backlog it seldom returns, and still gets work done.
        streaks = [] if stage == "sweep" else [stage, (stage, subject)]
        self._cut_short.update(streaks)
        try:
            if any(self._cut_short[streak] > PATIENCE for streak in streaks):
                raise Endless(
                    f"none of the last {PATIENCE} calls returned before a fault struck. "
                    "Look for an endless loop, or try less trouble"
                )
            result = getattr(self._checkout, stage)(*args)
        except BaseException as error:
            if error is not self._error:  # stages nest, and the innermost is the one to name
                self._error, self._where = error, f" in {stage}, for {subject}"
            raise
        for streak in streaks:
            self._cut_short.pop(streak, None)
        return result

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt as error:
            raise interrupted(self._report(error, "it was interrupted")) from None
        except (Endless, Unseen) as error:
            raise LabError(self._report(error, str(error))) from None
        except Exception as error:
            if error is not self._error:
                raise
            said = traceback.format_exception_only(error)[0].strip().rstrip(".")
            raise LabError(self._report(error, f"it raised {said[:300]}")) from error

    def _report(self, error: BaseException, cause: str) -> str:
        where = self._where if error is self._error else ""
        line = their_line(reversed(list(traceback.walk_tb(error.__traceback__))))
        lines = [f"The replay stopped{where}: {cause}.", line and f"At {line}", AFTERWARDS]
        return "\n".join(filter(None, lines))
