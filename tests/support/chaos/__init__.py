"""The random fault test's cluster, workload and faults."""
