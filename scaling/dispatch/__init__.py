"""What the commands that launch have in common: choosing where a request runs, and running or submitting it."""
