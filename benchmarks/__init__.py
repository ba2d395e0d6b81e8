"""The figures in the manual. Each is a ratio of two measurements taken in the same run."""
