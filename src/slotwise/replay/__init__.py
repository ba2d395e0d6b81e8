"""Replaying a log under a configuration, and searching for a better one."""
