"""Boosted trees learnt from sums alone."""
