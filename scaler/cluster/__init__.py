"""Everything that the scaler reads from or writes to Kubernetes.

`view.py` holds an in-memory copy of the ScaledJobs, Jobs and pods, which `watcher.py` keeps
current. `lease.py` elects the leader. `store.py` and `histories.py` keep in ConfigMaps what must
survive a restart. All requests to the API server go through `kube.py`.
"""
