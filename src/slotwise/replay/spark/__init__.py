"""A virtual Spark cluster, which runs recorded applications again on whatever workers it is given."""
