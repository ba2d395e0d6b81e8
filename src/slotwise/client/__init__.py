"""`Client` and `Executor`. What the commands use is on the standard library only, so that they start fast."""
