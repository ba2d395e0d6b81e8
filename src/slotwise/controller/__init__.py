"""The loop that observes, plans, journals and applies, and the service around it."""
