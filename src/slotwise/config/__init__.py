"""Settings, and the readers of configuration and task files."""
