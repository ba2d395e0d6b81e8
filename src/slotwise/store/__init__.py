"""The state folder: its owner, its tokens and its SQLite database."""
