"""The benchmarks of a Ray pool: `uv run --extra ray python -m tests.bench.ray_pool`.

They are apart from the others because they need the extra, and their model has to be in the cluster's namespaces.
"""

import itertools
import os
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from tests.support.calls import sh, spawn
from tests.support.home import KEY, Home
from tests.support.ray_cluster import ADDRESS, Cluster, why_no_cluster

CHILDREN, ROOM = 32, 8
WORK_SECONDS = 10
STEPS = 60


def report(what, value, unit):
    print(f"{what:58}{value:9.4g} {unit}", flush=True)


def run(home):
    """Seconds for one prompt, after which every child has to have completed."""
    began = time.monotonic()
    process = home.start("exec", "--mode", "full", "go", stdout=subprocess.DEVNULL)
    _, errors = process.communicate()
    seconds = time.monotonic() - began
    assert {agent["status"] for agent in home.agents()} == {"completed"}, errors
    return seconds


def step_milliseconds(home, machine):
    """The median time from one request to the next, of a worktree child whose every step runs `true`."""
    arrivals = []

    def step(asked):
        arrivals.append(time.monotonic())
        # The commands differ, since a child that repeats itself is stopped.
        return [sh(f"true {asked.step}")] if asked.step < STEPS else "done"

    home.model.plan("root", [spawn("kid", worktree=True, machine=machine)])
    home.model.plan("kid", then=step)
    run(home)
    return 1000 * median(later - earlier for earlier, later in itertools.pairwise(arrivals))


def calls(home):
    samples = [(step_milliseconds(home, "local"), step_milliseconds(home, "pool")) for _ in range(3)]
    here, there = map(median, zip(*samples, strict=True))
    report("A worktree child's step at home", here, "ms")
    report("  through Ray", there, "ms")
    report("  more than at home", there - here, "ms")


def through_the_pool(home, children):
    """The seconds in all, and the most children that were between their first and last request at once."""
    changes = []

    def step(asked):
        changes.append(-1 if asked.step else 1)
        return "done" if asked.step else [sh(f"sleep {WORK_SECONDS}; echo done > result")]

    home.model.plan("root", [spawn(f"k{number}", machine="pool") for number in range(children)])
    home.model.plan("*", then=step)
    return run(home), max(itertools.accumulate(changes))


def pool(home):
    report(f"One child that works for {WORK_SECONDS} s", through_the_pool(home, 1)[0], "s")
    seconds, most = through_the_pool(home, CHILDREN)
    report(f"{CHILDREN} such children, with room for {ROOM}", seconds, "s")
    report("  if starting and ending cost nothing", CHILDREN / ROOM * WORK_SECONDS, "s")
    report("  the most at work at once", most, "")
    assert most <= ROOM


def main():
    if why := why_no_cluster():
        sys.exit(why)
    with closing(Cluster(cpus_of_each=ROOM // 2)) as cluster:
        path = os.environ["PATH"]
        os.environ.clear()
        os.environ.update(PATH=path, HOME=str(cluster.folder / "home"), LANG="C.UTF-8", TEST_KEY=KEY)
        Path.home().mkdir()
        (Path.home() / "ray_bootstrap_config.yaml").touch()
        cluster.start_missing_nodes()
        home = Home(cluster.folder, cluster.model_server())
        home.program = cluster.program(home.repo)
        home.settings(f'[machines.pool]\nray = "{ADDRESS}"')
        home.put("a.txt", "a line of text\n")
        home.commit()
        calls(home)
        pool(home)


if __name__ == "__main__":
    main()
