"""Train one model across air-gapped organisations by exchanging files."""
