"""Scripts, as people write them, give the same results under `Executor` as under `ProcessPoolExecutor`."""

import json
import os
import pty
import subprocess
import sys
import textwrap

import pytest

CONFIGURATION = '[controller]\nperiod = "0.2s"\n[pools.main]\ncpus = 2\nmemory = "2GB"\nmin_workers = 1\n'
POOLS = {
    "processes": "from concurrent.futures import ProcessPoolExecutor as Pool",
    "slotwise": "import functools, slotwise; Pool = functools.partial(slotwise.Executor, state={state!r})",
}


@pytest.fixture
def run(served, tmp_path):
    def run(script, *arguments, pool="slotwise", modules={}, **options):  # noqa: B006
        for name, text in modules.items():
            (tmp_path / f"{name}.py").write_text(textwrap.dedent(text))
        first = POOLS[pool].format(state=str(served.state))
        (tmp_path / "script.py").write_text(f"import json\n{first}\n{textwrap.dedent(script)}")
        command = [sys.executable, "script.py", *arguments]
        return json.loads(subprocess.check_output(command, cwd=tmp_path, timeout=100, **options))

    return run


SCRIPTS = {
    "a module parses the arguments at import": (
        "import options\nwith Pool() as pool: print(json.dumps(list(pool.map(options.scaled, range(12)))))",
        {
            "options": """
            import argparse
            parser = argparse.ArgumentParser()
            parser.add_argument("--scale", type=int, default=1)
            SCALE = parser.parse_args().scale
            def scaled(x): return x * SCALE
            """
        },
    ),
    "a module is saved in mid-map": (
        """
        import model, pathlib
        with Pool(2) as pool:
            results = pool.map(model.fit, range(12))
            first = next(results)
            pathlib.Path("model.py").write_text("def fit(x): return 'the new version'")
            print(json.dumps([first, *results]))
        """,
        {"model": "import time\ndef fit(x): time.sleep(0.05); return x + 1"},
    ),
    "the script sets up a module before the pool": (
        """
        import config, model
        config.RATE, config.OPTIONS["depth"] = 3, 7
        model.load()
        with Pool() as pool: print(json.dumps(list(pool.map(model.fit, range(3)))))
        """,
        {
            "config": "import threading\nRATE, OPTIONS, LOCK, MISSING = 1, {}, threading.Lock(), object()",
            "model": """
            import config
            from config import OPTIONS
            DATA = None
            def load(): global DATA; DATA = range(5)
            def fit(x, given=config.MISSING):
                return x * config.RATE, OPTIONS["depth"], sum(DATA), given is config.MISSING
            """,
        },
    ),
    "an initializer sets a global": (
        """
        table = None
        def prepare(size): global table; table = list(range(size))
        class Job:
            def total(self): return sum(table)
        def work(job): return len(table), job.total()
        with Pool(initializer=prepare, initargs=(4,)) as pool:
            print(json.dumps(list(pool.map(work, [Job()] * 3))))
        """,
        {},
    ),
    "a generator that is passed is left alone": (
        """
        import numpy as np
        rng = np.random.default_rng(1)
        def draw(generator): return generator.random()
        with Pool() as pool: print(json.dumps(list(pool.map(draw, [rng, rng, *rng.spawn(2)]))))
        """,
        {},
    ),
    "large arguments keep their identities, and each call has its own copy as it was submitted": (
        """
        import numpy as np
        def work(array, rows, row):
            array += 1
            return float(array.sum()), rows[5] is row
        array, rows, results = np.zeros(100_000), [[n] for n in range(50_000)], []
        with Pool() as pool:
            for n in range(4):
                array[0] = n // 2
                results.append(pool.submit(work, array, rows, rows[5]).result())
        print(json.dumps(results))
        """,
        {},
    ),
    "a variable is set after the pool is made": (
        """
        import os
        with Pool() as pool:
            os.environ["LATE"] = "set"
            print(json.dumps(pool.submit(os.getenv, "LATE").result()))
        """,
        {},
    ),
    "a warning that is an error": (
        """
        import warnings
        warnings.simplefilter("error", RuntimeWarning)
        with Pool() as pool:
            print(json.dumps(repr(pool.submit(warnings.warn, "odd", RuntimeWarning).exception())))
        """,
        {},
    ),
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_gives_the_same_results(run, name):
    script, modules = SCRIPTS[name]
    theirs, ours = (run(script, "--scale", "10", pool=pool, modules=modules) for pool in POOLS)
    assert ours == theirs


def test_a_module_that_changed_before_it_could_be_sent_fails_the_call_and_is_named(run):
    script = """
    import model, pathlib, importlib
    pathlib.Path("model.py").write_text("def fit(): return 'new'")
    with Pool() as pool:
        error = str(pool.submit(model.fit).exception())
        print(json.dumps([error, pool.submit(importlib.reload(model).fit).result()]))
    """
    error, reloaded = run(script, modules={"model": "def fit(): return 1"})
    assert ("model.py has changed" in error, reloaded) == (True, "new")


DRAWS = """
import random, sys, numpy as np, noise
seed = int(sys.argv[1]) if sys.argv[1:] else None
random.seed(seed), np.random.seed(seed)
rng, held = np.random.default_rng(seed), {"old": np.random.RandomState(seed), "plain": random.Random(seed)}
def draw(_):
    named = rng, held["old"], held["plain"], rng.spawn(1)[0], random, np.random, noise.rng
    return [each.random() for each in named]
rows = []
for _ in range(2):
    with Pool() as pool: rows += pool.map(draw, range(5))
print(json.dumps(rows))
"""


def test_global_generators_give_each_call_its_own_stream_and_seeds_repeat_them(run):
    noise = {"noise": "import numpy as np\nrng = np.random.default_rng(3)"}
    first, again, unseeded = (run(DRAWS, *seed, modules=noise) for seed in (["1"], ["1"], []))
    assert first == again
    assert [len(set(column)) for column in zip(*first, *unseeded, strict=True)] == [20] * 6 + [10]


def test_a_forked_child_has_no_future_that_never_ends_and_can_submit_its_own(run):
    script = """
    import os, time
    with Pool() as pool:
        inherited = pool.submit(time.sleep, 0.5)
        if not (child := os.fork()):
            os._exit(pool.submit(abs, -7).result() if isinstance(inherited.exception(), RuntimeError) else 0)
        print(json.dumps([os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), inherited.result()]))
    """
    assert run(script) == [7, None]


def test_a_long_map_shows_progress_in_a_terminal(run):
    terminal, other_end = pty.openpty()
    script = "import time\nwith Pool() as pool: print(len(list(pool.map(time.sleep, [0, 0, 3]))))"
    assert run(script, stderr=other_end, env=os.environ | {"TERM": "xterm"}) == 3
    assert b"2/3" in os.read(terminal, 100_000)


def test_a_grid_search_gives_the_same_scores_on_the_cluster(served, run):
    script = f"""
    import joblib, slotwise.joblib
    from sklearn.datasets import load_digits
    from sklearn.model_selection import GridSearchCV
    from sklearn.neighbors import KNeighborsClassifier
    def scores():
        search = GridSearchCV(KNeighborsClassifier(), {{"n_neighbors": [1, 9]}}, cv=2)
        return list(search.fit(*load_digits(return_X_y=True)).cv_results_["mean_test_score"])
    with joblib.parallel_config(backend="slotwise", state={str(served.state)!r}, memory=["30MB", "900MB"]):
        print(json.dumps([scores()]).rstrip("]"), end="], ")
    print(json.dumps(scores()), "]")
    """
    ours, alone = run(script)
    assert ours == alone
    causes = [[attempt["cause"] for attempt in task["attempts"]] for task in served.trace("_fit_and_score")]
    assert causes == [["memory", None]] * 4
