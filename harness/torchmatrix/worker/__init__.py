"""Runs inside the environments under test, on Python 3.7 and later.

It imports only the standard library, numpy, torch, torchvision and the back end under test,
and hands back only JSON and plain arrays.
"""
