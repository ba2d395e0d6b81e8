"""One tick of a pool: observe, plan, journal, apply, report. `service` has the timers that call it."""
