"""Running a program on examples and scoring it, with every request counted, capped and retried by `lm/`."""
