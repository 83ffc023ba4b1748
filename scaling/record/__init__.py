"""What is stored: specs, results and jobs, on the standard library alone."""
