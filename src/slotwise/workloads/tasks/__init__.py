"""Joins the scheduler to the agents and the store."""
