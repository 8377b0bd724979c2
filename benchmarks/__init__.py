"""Benchmarks of speed, accuracy and memory. docs/performance.md describes the method."""
