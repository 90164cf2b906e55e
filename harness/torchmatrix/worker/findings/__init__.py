"""Warnings about a model's graph, with their source lines."""
