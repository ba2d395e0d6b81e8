"""Work that takes a pool from no workers to several and back, whatever its provider."""

import tomlkit

from tests.support import free_port, wait_until


def configure(project, lease=600, **pools):
    """Agents dial over TLS, so each provider must hand them the authority."""
    address = f"127.0.0.1:{free_port()}"
    controller = {"period": 0.5, "lease": lease, "listen": address, "url": f"https://{address}", "tls": True}
    project.configure(tomlkit.dumps({"controller": controller, "pools": pools}))


def spark_round_trip(project, spark, provider):
    """A real job holds two real workers at once, and both go when it has succeeded."""
    settings = {"master_ui": spark.ui, "env": spark.environment}
    pool = {"memory": "1GB", "max_workers": 4, "scaling": {"idle_timeout": 1}}
    configure(project, spark=pool | {"provider": provider, "spark": settings})
    project.slotwise("config", "check", "--connect")
    project.serve()
    assert spark.workers() == []
    job = spark.submit(tasks=2, conf={"spark.cores.max": 2})
    wait_until(lambda: job.started == 2, "two tasks to run at once", timeout=200)
    assert project.pool("spark")["slots"] == len(spark.workers()) == 2
    job.finish()
    wait_until(lambda: not project.pool("spark")["slots"] and not spark.workers(), "the workers to go")
    assert [bool(w["ready"] and w["stopped"]) for w in project.trace("--workers")] == [True, True]


def attempts(project, name):
    """The pool and the cause of each attempt at the one task of that name."""
    (task,) = project.trace(name)
    return [(attempt["pool"], attempt["cause"]) for attempt in task["attempts"]]
