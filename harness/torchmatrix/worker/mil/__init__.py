"""Evaluates a saved Core ML program op by op, by the MIL specification, where Core ML itself cannot predict.

A disagreement with eager torch is held against the converter, so whatever the specification leaves open is declined.
"""
