"""The local HTTP servers that stand in for Azure in tests and benchmarks.

Each module extends the module of the same name in `scaler/demo/`. The demo has only what its tour
reads. These add writes, permissions, throttling, Azure's quirks and faults on demand.
"""
