"""Porosity from well logs and seismic."""
