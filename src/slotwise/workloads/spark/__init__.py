"""A Spark standalone cluster as a workload: what it wants, which workers may go, how to start one."""

from slotwise.workloads.spark.cluster import ClusterReading, SparkCluster
from slotwise.workloads.spark.launch import spark_launch
from slotwise.workloads.spark.workers import SparkWorker

__all__ = ["ClusterReading", "SparkCluster", "SparkWorker", "spark_launch"]
