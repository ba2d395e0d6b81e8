"""`python -m benchmarks [PART]...` runs the named parts, or all of them."""

import sys
from importlib import import_module

PARTS = (
    "throughput",
    "calls",
    "startup",
    "ticks",
    "shapes",
    "growth",
    "release",
    "agents",
    "fleet",
    "faults",
    "adaptive",
    "spark_replay",
    "spark",
)

for part in sys.argv[1:] or PARTS:
    if part not in PARTS:
        sys.exit(f"There is no part {part}. The parts are: {', '.join(PARTS)}.")
    print(f"\n{part}", flush=True)
    import_module(f"benchmarks.{part}").main()
