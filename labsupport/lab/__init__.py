"""What a learner holds in a cell: the lab, its exercises and races, the magics and the advice."""

from labsupport.lab.lab import Lab, progress, running, start

__all__ = ["Lab", "progress", "running", "start"]
