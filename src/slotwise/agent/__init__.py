"""The program on each worker: it starts, measures and limits tasks."""
