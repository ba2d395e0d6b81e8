import json

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from slotwise.model.errors import InputError
from slotwise.model.tasks import Command, Growth, Request, Retries, TaskSpec
from slotwise.model.units import GB, HOUR
from slotwise.taskfiles.submissions import build_submission, document_schema
from slotwise.taskfiles.task_keys import TASK_KEYS

JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.sampled_from(["", "a", "1GB", "{a}", "'", "\0", "\ud800"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["a", "start", "add", "count", "type", "1", "\ud800"]), inner, max_size=3
        )
    ),
    max_leaves=5,
)
EVERY_KEY = {
    "name": "a",
    "command": ["run", "{s}", 4],
    "each": {"s": "x y"},
    "cpus": [0.5, 2],
    "memory": {"start": "5GB", "times": 4, "max": "256GB"},
    "time": {"start": "6h", "add": "6h"},
    "gpus": {"count": 2, "type": "a100"},
    "retries": {"140": 4, "137": 2, "default": 1},
    "retry_delay": "1m",
    "pools": "big",
    "supervisor": True,
    "allow_failed": True,
    "priority": -3,
    "inputs": ["{s}/*.fq", "/ref.fa"],
    "env": {"S": "{s}", "N": 4, "ON": True},
    "workdir": "out/{s}",
    "shell": "zsh -e",
    "setup": "export T={s}",
    "stdout": "{s}.out",
    "stderr": "{s}.err",
    "outputs": ["{s}.bam", "plots/"],
}


def build(*tasks, **rest):
    return build_submission({"source": "t.toml", "workdir": "/data", "tasks": list(tasks), **rest}).tasks


def waits_for(tasks):
    """For each task, the positions of those that it waits for."""
    return [[n for n, other in enumerate(tasks) if set(other.member_of) & set(task.awaits)] for task in tasks]


def test_a_bare_command_asks_for_one_cpu_and_nothing_else():
    assert build("gzip a") == [TaskSpec(Request("gzip"), Command("gzip a", "/data"))]


def test_every_key_reaches_the_task():
    (task,) = build(EVERY_KEY)
    assert task.request == Request(
        kind="a",
        cpus=Growth((500, 2000)),
        memory=Growth((5 * GB,), times=4, max=256 * GB),
        time=Growth((6 * HOUR,), add=6 * HOUR),
        gpus=2,
        gpu_type="a100",
        retries=Retries(1, ((137, 2), (140, 4))),
        retry_delay=60,
        pools=("big",),
        supervisor=True,
        allow_failed=True,
    )
    assert replace(task.command, script=None) == Command(
        run=("run", "x y", "4"),
        workdir="/data/out/x y",
        env={"S": "x y", "N": "4", "ON": "true"},
        shell=("zsh", "-e"),
        setup="export T='x y'",
        stdout="x y.out",
        stderr="x y.err",
        outputs=("/data/out/x y/x y.bam", "/data/out/x y/plots/"),
        limits_threads=True,
    )
    assert (task.priority, task.each) == (-3, {"s": "x y"})
    assert task.inputs == ("/data/out/x y/x y/*.fq", "/ref.fa")


def test_a_task_overrides_its_labels_which_override_the_flags_which_override_the_defaults():
    tasks = build(
        {"command": "a", "cpus": None},
        {"command": "a", "label": "x"},
        {"command": "a", "label": ["x", "y"]},
        {"command": "a", "label": ["x", "y"], "cpus": 5, "env": {"C": "task"}},
        defaults={"cpus": 1, "memory": "Auto", "env": {"A": "defaults", "B": "defaults"}},
        flags={"cpus": "2", "retries": "3", "time": None},
        labels={"x": {"cpus": 3, "env": {"B": "x", "C": "x"}}, "y": {"cpus": 4, "memory": "1GB"}},
    )
    assert [task.request.cpus.rungs for task in tasks] == [(2000,), (3000,), (4000,), (5000,)]
    assert [task.request.learn_memory for task in tasks] == [True, True, False, False]
    assert (tasks[0].request.memory, tasks[0].request.retries) == (None, Retries(3))
    assert tasks[3].command.env == {"A": "defaults", "B": "x", "C": "task"}


def test_tasks_that_ask_alike_share_one_request():
    a, b, c = build(
        {"command": "x 1", "memory": "1GB"},
        {"command": "x 2", "memory": "1024 mb", "cpus": 1},
        {"command": "y", "name": "x", "memory": ["1g"]},
    )
    assert a.request is b.request is c.request


@pytest.mark.parametrize(
    ("each", "commands"),
    [
        ({"a": [1, 2], "b": ["x", "y"]}, ["1 x", "1 y", "2 x", "2 y"]),
        ([{"a": 1, "b": "x"}, {"b": "{a}", "a": 0.5}], ["1 x", "0.5 '{a}'"]),
        ([["a", "b"], [1, "x"], [2, ""]], ["1 x", "2 ''"]),
    ],
)
def test_each_gives_a_task_a_row(each, commands):
    assert [task.command.run for task in build({"command": "{a} {b}", "each": each})] == commands


def test_an_empty_cell_names_no_input():
    (task,) = build({"command": "a", "each": {"r1": "a", "r2": ""}, "inputs": ["{r1}", "{r2}"]})
    assert task.inputs == ("/data/a",)


def test_after_waits_for_all_of_a_name_and_after_each_for_those_that_agree():
    tasks = build(
        {"command": "merge", "after": ["sort", "sort"]},
        {"command": "align", "each": {"sample": ["a", "b", "c"], "lane": [1, 2]}},
        {"command": "sort", "each": {"sample": ["b", "a"]}, "after_each": "align"},
    )
    assert waits_for(tasks) == [[7, 8], *[[]] * 6, [3, 4], [1, 2]]
    assert {gate for task in tasks for gate in task.member_of} == {g for task in tasks for g in task.awaits}


def test_many_tasks_after_many_cost_one_link_each():
    each = {"n": list(range(1000))}
    tasks = build({"command": "a", "each": each}, {"command": "b", "each": each, "after": "a"})
    assert sum(len(task.member_of) + len(task.awaits) for task in tasks) == 2000


@given(st.lists(st.sets(st.integers(0, 4), max_size=2), min_size=5, max_size=5))
def test_a_graph_is_refused_exactly_when_it_has_a_cycle(parents):
    entries = [{"command": f"t{n}", "after": [f"t{p}" for p in after]} for n, after in enumerate(parents)]
    done = set()
    for _ in parents:
        done |= {n for n, after in enumerate(parents) if after <= done}
    if len(done) == len(parents):
        assert waits_for(build(*entries)) == [sorted(after) for after in parents]
    else:
        with pytest.raises(InputError, match="cycle"):
            build(*entries)


def test_a_cycle_is_spelled_out_without_the_tasks_behind_it():
    with pytest.raises(InputError, match=r'entry 2: after: .*\("a" after "b" after "c" after "a"\)'):
        build(*({"command": name, "after": parent} for name, parent in ("zc", "ab", "bc", "ca")))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"memroy": "1GB"}, 'memroy: unknown key; did you mean "memory"'),
        ({"command": None}, "command: there is nothing to run"),
        ({"command": []}, "command: there is nothing to run"),
        ({"command": "a\0"}, "command: .*NUL"),
        ({"command": ["a", "\ud800"]}, "command: .*lone surrogate"),
        ({"memory": 512}, "memory: 512 has no unit"),
        ({"memory": ["1GB", "lots"]}, r'memory\[1\]: "lots" is not a size'),
        ({"memory": ["2GB", "1GB"]}, "memory: the sizes must rise"),
        ({"memory": {"start": "1GB"}}, "memory: this formula never grows"),
        ({"memory": {"times": 2}}, "memory.start: a formula needs"),
        ({"memory": {"start": "1GB", "time": 2}}, 'memory.time: unknown key; did you mean "times"'),
        ({"memory": {"start": "2GB", "times": 2, "max": "1GB"}}, "memory.max: this is below"),
        ({"time": {"start": "1h", "add": "1h"}}, "time: .*give it `max`, or set `retries`"),
        ({"time": 0}, "time: this is too small"),
        ({"cpus": True}, "cpus: this cannot be true or false"),
        ({"gpus": 1.5}, "gpus: this must be a whole number"),
        ({"retries": -1}, "retries: this is too small"),
        ({"retries": {"oom": 1}}, "retries.oom: this is not an exit status"),
        ({"priority": 2**31}, "priority: .*at most 2,147,483,647"),
        ({"env": {"A=B": "1"}}, "env.A=B: a variable's name"),
        ({"env": {"A": "\0"}}, "env.A: .*NUL"),
        ({"label": "bgi"}, 'label: there is no label "bgi"; did you mean "big"'),
        ({"each": "s.csv"}, "each: the service reads no sample sheets"),
        ({"each": ["a", "b"]}, "each: these values have no name"),
        ({"each": {"s": []}}, "each.s: this has no values"),
        ({"each": {"s": ["\0"]}}, "each.s: .*NUL"),
        ({"each": [{"s": 1}, {"t": 1}]}, r"each\[1\]: this row's keys differ"),
        ({"after": "frist"}, 'after: no task is named "frist"; did you mean "first"'),
        ({"after": "x"}, r'after: .*cycle \("x" after "x"\)'),
        ({"after_each": "x", "each": {"s": 1}}, "after_each: .*cycle"),
        ({"after_each": "first", "each": {"t": 1}}, "after_each: .*no key of `each` in common"),
        ({"after_each": "first", "each": {"s": [1, 2]}}, 'after_each: no "first" has s = "2"'),
    ],
)
def test_a_mistake_names_the_source_the_task_the_key_and_the_fix(keys, message):
    first = {"command": "first", "each": {"s": [1]}, "cpus": 1}
    with pytest.raises(InputError, match=rf'^t\.toml, line 7, task "x": {message}'):
        build(first, {"name": "x", "command": "a", **keys}, lines=[3, 7], labels={"big": {}})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"workdir": None}, "workdir: this key is required"),
        ({"workdir": "data"}, "workdir: this must be an absolute path"),
        ({"tasks": []}, "it has no tasks"),
        ({"tasks": [3]}, "entry 1: a task is a command or a table"),
        ({"lines": [1, 2]}, "lines: this needs one number a task"),
        ({"failfast": True}, 'did you mean "fail_fast"'),
        ({"defaults": {"cpus": "x"}}, "defaults.cpus: this must be a number"),
        ({"labels": {"unused": {"time": "x"}}}, "labels.unused.time: .*not a duration"),
        ({"flags": {"memory": "4"}}, "^--memory: 4 has no unit"),
    ],
)
def test_a_malformed_document_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        build_submission({"workdir": "/", "tasks": ["a"], **keys})


@settings(max_examples=500)
@given(
    st.dictionaries(st.sampled_from(list(TASK_KEYS)), JSON, max_size=2),
    st.dictionaries(
        st.sampled_from(["source", "workdir", "defaults", "labels", "flags", "lines"]), JSON, max_size=1
    ),
)
def test_any_document_gives_storable_tasks_or_a_printable_error(keys, rest):
    try:
        tasks = build({"command": "run {a}", **keys}, **rest)
    except InputError as error:
        assert str(error).isprintable()
    else:
        assert not any(bad in repr(tasks) for bad in ("\\x00", "\\ud800", "nan", "inf"))


def test_the_schema_stands_alone_and_describes_documents():
    schema = document_schema()
    assert "$ref" not in json.dumps(schema)
    validator = jsonschema.Draft202012Validator(schema)
    validator.validate({"workdir": "/", "tasks": ["a", EVERY_KEY], "labels": {"x": {"gpus": 1}}})
    assert not validator.is_valid({"workdir": "/", "tasks": [{"comand": "a"}]})
    assert not validator.is_valid({"tasks": ["a"]})
