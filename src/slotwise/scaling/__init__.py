"""How many workers each pool should have. Pure: a snapshot goes in, and a plan comes out."""
