# The server's own settings. Unlike plan.yaml, they are never part of the charter.
version: 1

# A drop for files goes under `transport:`.
