"""Test hosts of our own, for live tests, benchmarks and recorded traffic."""
