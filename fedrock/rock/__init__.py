"""Digital rock: volumes, geometry and flow."""
