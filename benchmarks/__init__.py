"""These benchmarks measure how well the scaler sizes Jobs, and what it costs in CPU and memory.

Run them with `make bench`. docs/benchmarks.md describes each of them and holds the latest figures.
"""
