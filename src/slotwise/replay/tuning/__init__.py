"""Searching for scaling settings that would have served a log better, and writing them down."""
