"""The server's network side: gRPC for KEDA, and HTTP for probes, Prometheus and `explain`.

`server.py` starts both. `service.py` receives KEDA's calls and passes them to `scaler.control`.
"""
