"""Taking training steps ourselves, over the workload that a factory builds."""
