"""This package reads agent pools and Service Bus queues from Azure.

Start at `azure.py`, which keeps one `Organization` (`pipelines.py`) or `Namespace` (`namespace.py`)
for each address and credential. Those classes build readings, and use `shared.py` so that many
triggers cause only one request. The requests themselves are in `pools.py`, `service_bus.py` and
`sessions.py`.
"""
