"""What starts and stops the jobs of a pool."""
