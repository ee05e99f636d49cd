"""Run the raced code, with its connections, threads, clock and chance in our hands."""
