"""Studies on one machine: simulation, audits and the report."""
