"""Which task runs where, and with how much. Pure: time is an argument, and nothing here does I/O."""
