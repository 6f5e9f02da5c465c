"""How often a real model's reply to the evolver's request is usable, and how good the children are, against GEPA's."""
