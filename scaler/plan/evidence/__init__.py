"""Works out what the readings of pools and queues show about each Job.

Azure knows nothing of Jobs, and Kubernetes knows nothing of agents, builds or messages. These modules
connect the two and compare each reading with the one before. `observe.py` then uses the results to
give each Job its state.
"""
