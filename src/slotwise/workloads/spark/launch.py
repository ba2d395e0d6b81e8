"""The command of a job that runs a Spark worker."""

import os
import shutil
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from slotwise.config.spark import RESOURCES_FILE, WORKER_CONF, SparkSettings
from slotwise.model.errors import InputError
from slotwise.model.jobs import Launch
from slotwise.model.resources import CPU, Resources
from slotwise.model.units import MB

# Ends in exec, so that signals reach the worker. Nothing is then left to remove its folder, so each
# worker removes those of its host's ended ones. In the properties file, later lines win.
_SCRIPT = r"""
set -eu
: "${SPARK_HOME:=$(python3 -c 'import pyspark; print(pyspark.__path__[0])' 2>/dev/null)}"
if [ ! -x "$SPARK_HOME/bin/spark-class" ]; then
  echo "Spark is not on $(uname -n): no $SPARK_HOME/bin/spark-class. Set the pool's spark.home." >&2
  exit 127
fi
export SPARK_HOME
prefix="${TMPDIR:-/tmp}/slotwise-spark.$(uname -n)"
for old in "$prefix"+*.*; do
  pid=${old#"$prefix"+}
  if [ -O "$old" ] && ! kill -0 "${pid%.*}" 2>/dev/null; then rm -rf "$old" 2>/dev/null || :; fi
done
work=$(mktemp -d "$prefix+$$.XXXXXX")
printf '[{"id":{"componentName":"spark.worker","resourceName":"jobid"},"addresses":["%s"]}]' \
  "$SLOTWISE_JOB_ID" >"$work/resources.json"
{
  printf '%s\n' spark.worker.cleanup.enabled=true "spark.local.dir=$work"
  cat "${SPARK_CONF_DIR:-$SPARK_HOME/conf}/spark-defaults.conf" 2>/dev/null || :
  printf '\n%s\n' "${SLOTWISE_SPARK_CONF-}" "$1" "$2=$work/resources.json"
} >"$work/worker.conf"
unset SLOTWISE_SPARK_CONF
shift 2
exec "$SPARK_HOME/bin/spark-class" org.apache.spark.deploy.worker.Worker \
  --properties-file "$work/worker.conf" --work-dir "${SPARK_WORKER_DIR:-$work/apps}" \
  --webui-port "${SPARK_WORKER_WEBUI_PORT:-0}" "$@"
"""

_ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n", "\r": r"\r", "\0": r"\u0000"})


def spark_launch(settings: SparkSettings, size: Resources, master_url: str, *, local: bool) -> Launch:
    """For a pool on this machine (`local`), raises `InputError` if Spark or Java is missing."""
    environment = dict(settings.env)
    if settings.home:
        environment["SPARK_HOME"] = settings.home
    if local:
        inherited = {**os.environ, **environment}
        environment["SPARK_HOME"] = _spark_home(inherited)
        _require_java(inherited)
        if master_url.startswith(("spark://127.", "spark://localhost:")):
            # A cluster on loopback should not gain workers that listen to the network.
            environment["SPARK_LOCAL_IP"] = inherited.get("SPARK_LOCAL_IP", "127.0.0.1")
    options = ["--cores", str(max(1, size.millicpus // CPU))]
    if size.memory is not None:
        options += ["--memory", f"{max(1, size.memory // MB)}m"]
    script = ("sh", "-c", _SCRIPT, "spark-worker", _properties(WORKER_CONF), RESOURCES_FILE)
    return Launch((*script, *options, master_url), size, environment, spark_secrets(settings))


def spark_secrets(settings: SparkSettings) -> dict[str, str]:
    """Returns the workers' properties, which can hold passwords such as spark.authenticate.secret."""
    return {"SLOTWISE_SPARK_CONF": _properties(settings.conf)} if settings.conf else {}


def _properties(conf: Mapping[str, str]) -> str:
    return "\n".join(f"{key}={value.translate(_ESCAPES)}" for key, value in conf.items())


def _spark_home(environment: Mapping[str, str]) -> str:
    if given := environment.get("SPARK_HOME"):
        home = Path(given).expanduser().absolute()
    elif (package := find_spec("pyspark")) and package.origin:
        home = Path(package.origin).parent
    else:
        raise InputError(
            "A local Spark pool needs Spark, and none was found. "
            "Run `pip install pyspark`, or set the pool's `spark.home` or SPARK_HOME."
        )
    if not (home / "bin" / "spark-class").is_file():
        raise InputError(
            f"{home} is not Spark's folder: it has no bin/spark-class. "
            "Correct the pool's `spark.home` or SPARK_HOME."
        )
    return str(home)


def _require_java(environment: Mapping[str, str]) -> None:
    home = environment.get("JAVA_HOME")
    if not shutil.which("java", path=f"{home}/bin" if home else environment.get("PATH")):
        place = f"JAVA_HOME ({home})" if home else "PATH"
        raise InputError(
            f"A local Spark pool needs Java, and there is none in {place}. Install Java 17, or set JAVA_HOME."
        )
