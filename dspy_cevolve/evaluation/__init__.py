"""Turns what a search asks for into stored results."""
