"""A Snakemake workflow, for any provider."""

import sys

from tests.project import eat

SNAKEFILE = """
rule all:
    input: "summary.txt"

rule count:
    output: "counts/{sample}.txt"
    threads: 64
    resources: mem="250MB", runtime=2
    shell: \"""
        [ {wildcards.sample} = small ] || EAT
        echo {resources.mem_mb} {resources.runtime} {threads} {resources.kept} "$GREETING" > {output}
        \"""

rule summary:
    input: expand("counts/{sample}.txt", sample=["small", "large"])
    output: "summary.txt"
    localrule: True
    shell: "cat {input} > {output}"
""".replace("EAT", eat(250))


def snakemake(project, *arguments):
    environment = project.environment | {"GREETING": "it's $HOME"}
    return project.start(
        "-m",
        "snakemake",
        "--executor",
        "slotwise",
        "--jobs",
        "4",
        *arguments,
        program=sys.executable,
        env=environment,
    )


def growing_workflow(project):
    project.write("Snakefile", SNAKEFILE)
    run = snakemake(project, "--set-resources", "count:kept=7")
    assert run.wait() == 0, run.log()
    (large,) = project.trace("count:large")
    assert [(each["memory"] >> 20, each["cause"]) for each in large["attempts"]] == [
        (239, "memory"),
        (478, None),
    ]
    cpus = large["attempts"][0]["cpus"]
    assert (project / "summary.txt").read_text() == f"250 2 {cpus} 7 it's $HOME\n500 2 {cpus} 7 it's $HOME\n"
