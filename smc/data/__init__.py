"""From pandas objects to the rows, times and columns that a model reads."""
