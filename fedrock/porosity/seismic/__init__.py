"""Seismic: SEG-Y, well ties and patches."""
