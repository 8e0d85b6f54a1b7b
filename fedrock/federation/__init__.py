"""The protocol: plan, charter, workspaces, the site, the server and the task interface."""
