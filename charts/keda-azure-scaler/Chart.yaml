apiVersion: v2
name: keda-azure-scaler
description: A KEDA external scaler for Azure Pipelines agents and Service Bus workers
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
