"""Stop each long command at random moments, and check that nothing is lost and that it resumes.

Given a folder on a small file system of its own, such as a tmpfs, it also fills that under them.
"""

import contextlib
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import click
from timing import COMMAND, SCRATCH, new_folder

from gym_safety_predict import SafetyDataset, SafetyPredictor, zoo

PLAY = ("--env", "cartpole", "--controller", "cartpole-driver-3", "--episodes", "150")
CONTROLLER = """
name = "small"
env = "cartpole"
steps = 2000
learning_starts = 200
checkpoint_every = 500
selection_episodes = 1
"""
RECIPE = """
name = "small"
env = "cartpole"
training = { horizons = [5], epochs = 3 }
train = [{ controllers = ["cartpole-driver-3"], episodes = 100, seed = 1 }]
calibrate = [{ controllers = ["cartpole-driver-3"], episodes = 100, seed = 2 }]
test.fresh = { controllers = ["cartpole-driver-3"], episodes = 20, seed = 3 }
"""
SAVE = """
from gym_safety_predict import SafetyPredictor
pair = [SafetyPredictor.load(name) for name in ("carracing", "cartpole")]
for turn in range(30):
    pair[turn % 2].save("out", overwrite=True)
"""


def episodes_in(folder: Path) -> dict[Path, bytes]:
    """Every finished episode's content, once it has been read in full."""
    for manifest in folder.rglob("dataset.json"):
        dataset = SafetyDataset(manifest.parent)
        for index in range(len(dataset)):
            dataset.frames(index)
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("[!.]*.zip")}


def predictor_in(folder: Path) -> object:
    """What must be the same after an unbroken run and a broken one."""
    return SafetyPredictor.load(folder / "out").manifest


def controller_in(folder: Path) -> object:
    """A resumed DQN refills its replay memory, and so ends with other weights."""
    return zoo.load_controller(folder / "runs/small/small").manifest.interface


class Job:
    """A command, run once unbroken to learn its time and its result."""

    def __init__(self, words: tuple, result: Callable[[Path], object]) -> None:
        self.words, self.result = [str(word) for word in words], result
        folder, start = self.prepare(new_folder()), time.monotonic()
        subprocess.run(self.words, cwd=folder, check=True, capture_output=True)
        self.seconds, self.expected = time.monotonic() - start, result(folder)

    def prepare(self, folder: Path) -> Path:
        """A folder with the recipes, and with an earlier predictor in the way."""
        SafetyPredictor.load("cartpole").save(folder / "out")
        (folder / "controller.toml").write_text(CONTROLLER)
        (folder / "recipe.toml").write_text(RECIPE)
        return folder

    def disturb(self, folder: Path, disturbance: Callable[[subprocess.Popen], None]) -> str | None:
        """Disturb a run at a random moment. Returns its last line, or None if it finished."""
        before = episodes_in(folder)
        log = new_folder()
        with log.open("w") as output:
            process = subprocess.Popen(
                self.words, cwd=folder, stdout=output, stderr=output, start_new_session=True
            )
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(random.uniform(0.1, 0.9) * self.seconds)
        if process.poll() is None:
            disturbance(process)
        process.wait(120)
        assert before.items() <= episodes_in(folder).items(), "a finished episode was lost"
        SafetyPredictor.load(folder / "out")
        return ["", *log.read_text().splitlines()][-1] if process.returncode else None

    def resume(self, folder: Path) -> None:
        """The same command again must end as the unbroken one did."""
        subprocess.run(self.words, cwd=folder, check=True, capture_output=True)
        assert self.result(folder) == self.expected, "the result differs from an unbroken run's"
        shutil.rmtree(folder)


def kill(job: Job, count: int) -> None:
    """Kill the job and its workers `count` times, twice before each resumption."""
    kills: list[int] = []
    while len(kills) < count:
        folder = job.prepare(new_folder())
        for number in random.sample([signal.SIGKILL, signal.SIGINT], 2):
            stopped = job.disturb(folder, lambda process: os.killpg(process.pid, number))  # noqa: B023
            kills += [number] * (stopped is not None)
        job.resume(folder)
    print(f"  {len(kills)} kills, {kills.count(signal.SIGINT)} by Ctrl-C, nothing lost", flush=True)


def fill(job: Job, disk: Path) -> None:
    """Fill the disk under the job, until that has stopped it."""
    filler, last_line = disk / "filler", None
    while last_line is None:
        folder = job.prepare(disk / "job")

        def take_the_rest(process: subprocess.Popen) -> None:
            with filler.open("ab", buffering=0) as file:
                while process.poll() is None:
                    with contextlib.suppress(OSError):
                        file.write(bytes(shutil.disk_usage(disk).free))
                    time.sleep(0.005)

        last_line = job.disturb(folder, take_the_rest)
        filler.unlink(missing_ok=True)
        job.resume(folder)
    print(f"  a full disk, nothing lost: {last_line[:150]}", flush=True)


@click.command()
@click.option("--kills", default=10, help="For each command.")
@click.option("--small-disk", type=Path, help="An empty folder on a file system of about 200 MB.")
def main(kills: int, small_disk: Path | None) -> None:
    """Stops with an error if anything is lost."""
    random.seed(0)
    # A shell starts background jobs deaf to Ctrl-C, and the commands would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if small_disk and shutil.disk_usage(small_disk).total > 1 << 30:
        raise click.UsageError("--small-disk gets filled, so it must be 1 GB at most.")
    data = new_folder()
    subprocess.run([*COMMAND, "collect", data, *PLAY], check=True, capture_output=True)
    out = ("--out", "out", "--overwrite")
    for name, words, result in (
        ("collect", (*COMMAND, "collect", "data", *PLAY, "--workers", 2), episodes_in),
        ("train", (*COMMAND, "train", data, "--horizons", 5, "--epochs", 4, *out), predictor_in),
        ("train-controller", (*COMMAND, "train-controller", "controller.toml"), controller_in),
        ("run", (*COMMAND, "run", "recipe.toml", *out), predictor_in),
        ("save", (sys.executable, "-c", SAVE), predictor_in),
    ):
        print(name, flush=True)
        job = Job(words, result)
        kill(job, kills)
        if small_disk:
            fill(job, small_disk)


if __name__ == "__main__":
    with SCRATCH:
        main()
