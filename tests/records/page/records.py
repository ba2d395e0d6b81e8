"""Stores filled row by row, for histories that would take too long to live through."""

import random
from html.parser import HTMLParser

from slotwise.model.status import PoolStatus
from slotwise.model.tasks import Growth, Request
from slotwise.model.units import DAY, GB
from slotwise.records.page import report_page
from slotwise.records.progress import stored_status
from slotwise.store.batches import as_json, count_new
from slotwise.store.database import Store

START = 1_800_000_000.0


class Records:
    """Times are seconds after START."""

    def __init__(self, store=None):
        self.store = store or Store.in_memory()
        self._tasks, self._workers, self._requests = 0, 0, {}
        self._insert("batches", id=1, source="", submitted=START, fail_fast=0, accepted=1)

    def _insert(self, table, **row):
        marks = ", ".join("?" * len(row))
        self.store.write(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({marks})", *row.values())

    def pool(self, name="main", workload="tasks", **fields):
        status = PoolStatus(name, "local", workload, 1.0, **{"max_workers": 8} | fields)
        self._insert("pools", name=name, status=as_json(status))

    def sample(self, time, slots, workers, busy, demand=0, pool="main"):
        row = START + time, pool, "tasks", slots, workers, busy, demand
        self.store.write("INSERT INTO samples VALUES (?, ?, ?, ?, ?, ?, ?, 0, 0, 0)", *row)

    def decision(self, time, slots, target, reason, pool="main", outcome="done", **rest):
        move = {"slots": slots, "target": target, "stop": "[]", "reason": reason}
        self._insert("decisions", time=START + time, pool=pool, outcome=outcome, **move, **rest)

    def event(self, time, entity, event):
        self._insert("events", time=START + time, entity=entity, id="1", event=event)

    def worker(self, requested, ready, stopped, pool="main", price=1.0):
        self._workers += 1
        times = {"requested": requested, "ready": ready, "stopped": stopped}
        times = {key: START + time for key, time in times.items() if time is not None}
        self._insert("workers", id=f"{pool}-{self._workers}", pool=pool, price=price, **times)

    def task(self, name, *attempts, asks=None, learn=False, **columns):
        """An attempt is a dict of columns. It lasts `run_time`, and gets what the task `asks` by default."""
        self._tasks += 1
        request = Request(name, memory=asks and Growth((asks,)), learn_memory=learn)
        if request not in self._requests:
            self._requests[request] = len(self._requests) + 1
            self._insert("requests", id=self._requests[request], batch=1, body=as_json(request))
        status = columns.pop("status", None) or ("failed" if attempts[-1].get("cause") else "succeeded")
        fixed = {"batch": 1, "priority": 1, "blocked": 0, "command": "{}", "submitted": START} | columns
        self._insert(
            "tasks", id=self._tasks, request=self._requests[request], name=name, status=status, **fixed
        )
        count_new(self.store, 1, {(name, status): 1})
        usual = {"worker": "main-1", "pool": "main", "millicpus": 1000, "gpus": 0, "memory": asks}
        for number, attempt in enumerate(attempts, 1):
            row = usual | {"start": 0, "run_time": 100} | attempt
            row["start"] += START
            self._insert(
                "attempts", task=self._tasks, attempt=number, complete=row["start"] + row["run_time"], **row
            )

    def months_of_work(self, tasks):
        """Ten tasks a worker, of forty kinds, with two samples a task, over 100 days."""
        chance, gap = random.Random(1), 100 * DAY / tasks
        self.pool(max_workers=200)
        for number in range(tasks):
            time, kind = number * gap, int(40 * chance.random() ** 2)
            load = int(20 + 15 * (time // DAY % 7 < 5) * (time % DAY / DAY) + chance.randrange(9))
            self.sample(time, load + 5, load + 3, load, chance.randrange(3))
            self.sample(time + gap / 2, load + 4, load + 4, load - 2)
            attempt = {"start": time, "run_time": chance.uniform(1, 20) * gap, "cause": None}
            attempt |= {"peak_memory": int(chance.uniform(1, 2 + kind) * GB / 2)}
            killed = [attempt | {"cause": "memory"}] if kind == 3 and chance.random() < 0.02 else []
            self.task(f"kind-{kind}", *killed, attempt, asks=32 * GB)
            if number % 10 == 0:
                self.worker(time, time + 60, time + 350 * gap if number + 350 < tasks else None)
                self.decision(time, load, load + 1, "starting 1 worker for waiting work")

    def status(self):
        self.store.commit()
        return stored_status(self.store)

    def report(self):
        return report_page(self.store, self.status(), START + 1000 * DAY)


def text_of(page, id):
    """The words in the page's <section> or other element with this id. None if there is none."""
    words, inside = None, None

    class Reader(HTMLParser):
        def handle_starttag(self, tag, attributes):
            nonlocal words, inside
            if ("id", id) in attributes:
                words, inside = [], tag

        def handle_endtag(self, tag):
            nonlocal inside
            if inside and tag not in ("b", "bdi", "code"):
                words.append(" ")
            inside = None if tag == inside else inside

        def handle_data(self, data):
            if inside:
                words.append(data)

    Reader().feed(page)
    return words and " ".join("".join(words).split())
