"""The Kubernetes side: the view, the Lease and the stored state."""
