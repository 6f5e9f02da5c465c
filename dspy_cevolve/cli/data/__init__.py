"""Files to tables, and tables to labelled examples. Nothing here imports DSPy."""
