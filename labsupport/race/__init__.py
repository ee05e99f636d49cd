"""Run clients one command at a time, and explore orders, faults and time.

`clients` runs the raced code, `server` answers it, and the modules here choose what happens next.
This package knows no lesson and draws nothing.
"""

from labsupport.race.clients.process import pause
from labsupport.race.model import Race, Run
from labsupport.race.story import lapse, round_trips

__all__ = ["Race", "Run", "lapse", "pause", "round_trips"]
