"""Machines or batch jobs that the user's own scripts start, list and stop."""
