"""`Client` and `Executor`, and the connection to the service that the commands use too."""
