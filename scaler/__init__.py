"""A KEDA external scaler for Azure Pipelines agents and Service Bus workers.

KEDA calls this server over gRPC to learn how many Jobs a ScaledJob should have. The server reads
the waiting builds or messages from Azure, compares them with the Jobs in the cluster, and answers
with a number. docs/architecture.md describes the packages and how they fit together.
"""
