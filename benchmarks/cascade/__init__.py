"""A cheap model before a dear one: the score against the cost."""
