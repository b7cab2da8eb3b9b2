"""How long the short commands take, beside importing the libraries that any such command needs."""

import resource
import subprocess
import sys

from benchmarks.rig import loaded_site
from benchmarks.workload import synthetic
from churnwatch.terminal import show_table
from churnwatch.up.processes import churnwatch_command

ROUNDS = 7
COMMANDS = {
    "The libraries alone": [sys.executable, "-c", "import typer, rich, redis, aiokafka, pydantic_settings"],
    **{name: churnwatch_command(name) for name in ("--help", "policy", "status")},
}


def cpu_seconds_of(command: list[str], environment: dict[str, str]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, env=environment, capture_output=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    with loaded_site(synthetic(2000, 1000)) as site:
        # An installed package has its bytecode compiled, so the commands here may keep theirs.
        environment = site.environment({}) | {"PYTHONDONTWRITEBYTECODE": ""}
        rounds = [[cpu_seconds_of(command, environment) for command in COMMANDS.values()] for _ in range(ROUNDS)]
    best = [min(times) for times in zip(*rounds, strict=True)]
    rows = [[name, f"{each:.3f}", f"{each / best[0]:.2f}"] for name, each in zip(COMMANDS, best, strict=True)]
    show_table(["Command", "CPU seconds", "Times the libraries"], rows)


if __name__ == "__main__":
    main()
