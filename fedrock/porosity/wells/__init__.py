"""Well logs and the tree task that learns from them."""
