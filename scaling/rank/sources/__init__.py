"""Where training steps come from: our trainer over a factory's workload, or a user's script."""
