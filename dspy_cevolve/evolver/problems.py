"""Why a reply gave no child. Each message is written to the evolver, and also ends up in the run's summary."""


class Unusable(Exception):
    """The reply gives no acceptable child."""


class Unreadable(Unusable):
    """The reply is in no form that can be applied to the parent."""
