"""FedXGB-ResNet: trees on logs fused with a network on seismic."""
