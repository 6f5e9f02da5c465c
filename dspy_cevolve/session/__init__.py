"""One `compile` or `estimate`: its arguments, checks, wiring and record."""
