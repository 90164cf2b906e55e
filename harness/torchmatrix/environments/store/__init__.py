"""Builds environments from locks, and keeps them."""
