"""Turns the selected matrix into cells, each with a locked environment."""
