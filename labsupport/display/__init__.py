"""Cards, timelines, verdicts and widgets. It draws what it is given, and decides nothing."""
