"""What uses a pool's workers: a Spark cluster, or slotwise's own tasks."""
