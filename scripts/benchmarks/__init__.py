"""The parts of scripts/benchmark. Each has a `run(bench)`."""
