"""What has happened, read from the store: trace, audit, metrics and report."""
