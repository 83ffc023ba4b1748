"""Multi-GPU scaling studies for PyTorch."""

__version__ = "0.1.0"
