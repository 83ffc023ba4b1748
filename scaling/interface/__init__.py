"""What the commands share towards their callers: arguments, sources, results and printing."""
