"""Permeability from rock images."""
