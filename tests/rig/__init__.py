"""The test environment ("rig") for the end-to-end tests and the benchmarks.

It runs a real Kubernetes control plane on loopback, without nodes or a container engine. Python
code stands in for the rest: KEDA's operator (`keda`), the kubelet for the pods of Jobs (`pods`), and
the kubelet and the Service for the scaler's own pods (`release`). Start reading at `site`, which
puts these parts together for one test.
"""
