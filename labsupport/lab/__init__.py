"""What a learner holds in a cell: the lab, its exercises and races, the magics and the advice."""

from labsupport.lab.lab import Lab, running, start

__all__ = ["Lab", "running", "start"]
