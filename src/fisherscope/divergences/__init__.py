"""The δ-divergence between measures and between distributions."""
