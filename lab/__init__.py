"""Sandboxes, real servers and made-up hardware, for the tests, the benchmarks and the demo."""
