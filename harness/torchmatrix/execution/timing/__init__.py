"""Confirms a slowdown by timing both sides again."""
