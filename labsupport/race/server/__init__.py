"""Answer the raced code: from a state that can be kept and compared, or directly."""
