"""A cluster autoscaler with a task scheduler inside."""
