"""Neural tasks: torch training, DP-SGD and strategies."""
