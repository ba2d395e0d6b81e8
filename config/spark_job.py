"""A PySpark job of twelve slow tasks, which `make run-spark` submits to a cluster with no workers."""

import time

from pyspark import SparkContext


def slow_square(number):
    time.sleep(2)
    return number * number


with SparkContext(appName="squares") as spark:
    print("the squares of 1 to 12 add up to", spark.parallelize(range(1, 13), 12).map(slow_square).sum())
