"""The signed safetensors file in which everything travels."""
