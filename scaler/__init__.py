"""A KEDA external scaler for Azure Pipelines agents and Service Bus workers."""
