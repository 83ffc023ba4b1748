"""The stages of scripts/gpu-check. With --device=cuda they run on a GPU. Otherwise the CPU takes the CUDA branches.

They need neither MLflow, SciPy nor matplotlib, and skip what does.
"""
