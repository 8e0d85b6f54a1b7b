# The server's own settings. Unlike plan.yaml, they are never part of the charter.
version: 1

# transport:               # where `push` and `pull` go; see docs/runbook.md
#   url: sftp://user@host/drop
