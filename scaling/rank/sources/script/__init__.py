"""Running a user's training script unchanged, and watching its steps through hooks."""
