"""The gRPC and HTTP endpoints, and the function that wires the server together."""
