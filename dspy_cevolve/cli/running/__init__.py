"""What the command runs besides the search: the held-out check and the labelling of a file."""
