"""Workloads and peers that several benchmarks share."""
