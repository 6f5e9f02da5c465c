"""How well votes are weighted, how true their confidence is and what early stops save, on recorded answers."""
