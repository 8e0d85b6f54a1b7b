"""Keys, signatures, fixed point, pairwise masks and the two ciphers."""
