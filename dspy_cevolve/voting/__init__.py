"""One answer of an ensemble: asking the members, counting their votes, and the saved form."""
