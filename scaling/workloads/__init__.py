"""What is measured: the contract for a model, and the built-in models."""

from scaling.workloads.contract import Context, Workload

__all__ = ["Context", "Workload"]
