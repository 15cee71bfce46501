"""Measurements that anyone can rerun. See docs/benchmarks.md."""
