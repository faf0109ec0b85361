"""The `gym-safety-predict` command."""

import json
import os
import shutil
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

import gym_safety_predict
from gym_safety_predict import storage, zoo
from gym_safety_predict.data.dataset import SafetyDataset
from gym_safety_predict.errors import SafetyPredictError, require_training_extra
from gym_safety_predict.predictor import SafetyPredictor
from gym_safety_predict.report import evaluate, tables
from gym_safety_predict.report.page import write_report
from gym_safety_predict.scoring import ScoredEpisodes
from gym_safety_predict.stats.calibration import METHODS, Settings
from gym_safety_predict.training import recipes
from gym_safety_predict.training.collection import Rollouts
from gym_safety_predict.training.fitting import fit
from gym_safety_predict.training.rollouts import score_rollouts

Command = Callable[..., None]
_FOLDER = click.Path(file_okay=False, path_type=Path)


def _options(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _json_object(text: str) -> dict[str, Any]:
    value = json.loads(text)
    if not isinstance(value, dict):
        raise ValueError(f"expected a JSON object, got {text}")
    return value


def _numbers(text: str) -> list[int]:
    return [int(part) for part in text.replace(",", " ").split()]


_seed = click.option("--seed", type=click.IntRange(0), default=0, help="Fixes everything random.")
_workers = click.option("--workers", type=click.IntRange(1), default=1, help="Processes that play.")
_overwrite = click.option("--overwrite", is_flag=True, help="Replace a predictor that is there.")
_playing = _options(
    click.option(
        "--env", default="carracing", help="A Gymnasium id; carracing is the fast simulator."
    ),
    click.option(
        "--env-kwargs", type=_json_object, default="{}", metavar="JSON", help="For gym.make."
    ),
    click.option("--safety", metavar="KEY", help="The cost in info, for an env with no task."),
    click.option("--controller", multiple=True, help="A zoo name or a folder. Repeat for several."),
    click.option("--episodes", type=int, help="How many to play."),
    _seed,
    _workers,
)
_bounding = _options(
    click.option(
        "--alpha", default=0.05, help="The share of trials in which an interval may miss."
    ),
    click.option("--bins", default=10, help="Bins of equal count."),
    click.option("--method", type=click.Choice(METHODS), default="episode", help="How to bound."),
    click.option(
        "--calibrator",
        "calibrators",
        multiple=True,
        callback=lambda _, __, names: names or None,
        help="Try only these.",
    ),
)


@click.group(context_settings={"show_default": True, "help_option_names": ["-h", "--help"]})
@click.version_option(gym_safety_predict.__version__)
def commands() -> None:
    """Calibrated chances of staying safe, for agents that are controlled from images."""


@commands.command()
@click.option("--controller", default="carracing-dqn-reckless", help="Who drives.")
@click.option("--seed", type=click.IntRange(0), default=0, help="The track.")
@click.option("--horizon", default=20, help="Steps ahead.")
@click.option("--steps", type=click.IntRange(2), default=500, help="The most steps to drive.")
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    default="demo.gif",
    help="The animation.",
)
def demo(**options: Any) -> None:
    """Watch a DQN drive CarRacing, with its chance of staying on the road."""
    from gym_safety_predict.demo import run_demo

    run_demo(**options)


@commands.command("zoo")
def list_zoo() -> None:
    """List the pretrained predictors and controllers."""
    click.echo("Predictors:")
    for name in zoo.predictors():
        predictor = SafetyPredictor.load(name)
        click.echo(f"  {name}: horizons {', '.join(map(str, predictor.horizons))}")
        click.echo(f"    own calibrations for {', '.join(predictor.controllers) or 'none'}")
    click.echo("Controllers:")
    for name in [*zoo.controllers(), "carracing-driver-N (any whole number N)"]:
        click.echo(f"  {name}")


@commands.command()
@click.argument("recipe")
@click.option("--out", type=_FOLDER, help="For checkpoints and controllers.  [default: runs/NAME]")
def train_controller(recipe: str, out: Path | None) -> None:
    """Train an image-based DQN from RECIPE, a file or a shipped recipe's name. Resumable."""
    settings = recipes.read_recipe(recipes.ControllerRecipe, recipe)
    require_training_extra("train-controller", "stable_baselines3", "onnx", "safetensors")
    from gym_safety_predict.training import dqn

    click.echo(f"Saved {dqn.train_controller(settings, out or Path('runs', settings.name))}")


@commands.command()
@click.argument("directory", type=_FOLDER)
@_playing
def collect(directory: Path, workers: int, **playing: Any) -> None:
    """Record labelled episodes into the dataset DIRECTORY. Resumable."""
    rollouts = _rollouts(**playing)
    rollouts.record(directory, workers, progress=True)
    click.echo(f"{directory} holds the {rollouts.episodes} episodes.")


@commands.command()
@click.argument("dataset", type=_FOLDER)
@click.option("--out", type=_FOLDER, required=True, help="The predictor's folder.")
@click.option("--horizons", type=_numbers, required=True, metavar="K,K,...", help="Steps ahead.")
@click.option("--model", default="default", help="The network.")
@click.option("--epochs", default=20, help="The most passes over the training episodes.")
@click.option("--window", type=int, help="Observations that a prediction sees.")
@click.option(
    "--actions/--no-actions", "use_actions", default=True, help="Whether it sees actions."
)
@click.option("--device", default="auto", help="A torch device; auto is a GPU if there is one.")
@_options(_seed, _bounding, _overwrite)
def train(dataset: Path, out: Path, overwrite: bool, **options: Any) -> None:
    """Train, calibrate and test a predictor on DATASET. Resumable."""
    storage.check_free(out, overwrite)
    work_dir = out / ".training"
    predictor = fit(dataset, work_dir=work_dir, **options)
    predictor.save(out, overwrite=overwrite)
    shutil.rmtree(work_dir)
    click.echo(f"{tables.quality(predictor.manifest.quality)}\nSaved {out}")


@commands.command()
@click.argument("predictor")
@click.argument("dataset", type=_FOLDER, required=False)
@click.option("--out", type=_FOLDER, required=True, help="The new predictor's folder.")
@_options(_playing, _bounding, _overwrite)
def calibrate(
    predictor: str, dataset: Path | None, out: Path, overwrite: bool, **options: Any
) -> None:
    """Fit PREDICTOR to your controller without retraining.

    The episodes come from DATASET, or are played now with --controller and --episodes.
    """
    bounding = {key: options.pop(key) for key in ("alpha", "bins", "method", "calibrators")}
    Settings(**bounding)
    storage.check_free(out, overwrite)
    require_training_extra("calibrate", "netcal")
    loaded, work_dir = SafetyPredictor.load(predictor), out / ".rollouts"
    episodes = _episodes(loaded, dataset, work_dir, **options)
    loaded.calibrate(episodes, seed=options["seed"], **bounding).save(out, overwrite=overwrite)
    shutil.rmtree(work_dir, ignore_errors=True)
    click.echo(f"Calibrated on {len(episodes)} episodes. Saved {out}")


@commands.command("evaluate")
@click.argument("predictor")
@click.argument("dataset", type=_FOLDER, required=False)
@click.option("--out", type=_FOLDER, default="evaluation", help="For the JSON and the HTML report.")
@click.option("--calibration", metavar="CONTROLLER", help="Use this controller's own calibration.")
@_playing
def evaluate_command(
    predictor: str, dataset: Path | None, out: Path, calibration: str | None, **options: Any
) -> None:
    """Measure PREDICTOR on episodes that it has not seen.

    The episodes come from DATASET, or are played now with --controller and --episodes.
    """
    require_training_extra("evaluate", "matplotlib", "jinja2")
    loaded = SafetyPredictor.load(predictor)
    loaded.calibration(calibration)
    episodes = _episodes(loaded, dataset, None, **options)
    evaluation = evaluate(loaded, episodes, controller=calibration, progress=True)
    click.echo(f"{tables.caption(evaluation)}\n{tables.summary(evaluation)}")
    frames = episodes if isinstance(episodes, SafetyDataset) else None
    click.echo(f"Wrote {write_report(evaluation, out, Path(predictor).name, frames)}")


@commands.command()
@click.argument("recipe")
@click.option("--work-dir", type=_FOLDER, help="For stages and reports.  [default: runs/NAME]")
@click.option("--out", type=_FOLDER, help="The predictor's folder.  [default: WORK_DIR/predictor]")
@_options(_workers, _overwrite)
def run(
    recipe: str, work_dir: Path | None, out: Path | None, workers: int, overwrite: bool
) -> None:
    """Collect, train, calibrate and test as RECIPE says: a file or a shipped name. Resumable."""
    from gym_safety_predict.pipeline import Pipeline

    settings = recipes.read_recipe(recipes.PredictorRecipe, recipe)
    work_dir = work_dir or Path("runs", settings.name)
    out = out or work_dir / "predictor"
    for name, evaluation in Pipeline(settings, work_dir, workers).run(out, overwrite).items():
        click.echo(f"\n{name}: {tables.caption(evaluation)}\n{tables.summary(evaluation)}")
    click.echo(f"\nSaved {out}; the reports are in {work_dir / 'reports'}")


def _rollouts(controller: Sequence[str], episodes: int | None, **rest: Any) -> Rollouts:
    if not controller or episodes is None:
        raise click.UsageError("Playing episodes takes --controller and --episodes.")
    return Rollouts(controllers=controller, episodes=episodes, **rest)


def _episodes(
    predictor: SafetyPredictor,
    dataset: Path | None,
    work_dir: Path | None,
    workers: int,
    **playing: Any,
) -> SafetyDataset | ScoredEpisodes:
    if dataset is None:
        return score_rollouts(predictor, _rollouts(**playing), workers=workers, work_dir=work_dir)
    if playing["episodes"] is not None:
        raise click.UsageError("Give a DATASET or --episodes, not both.")
    recorded = SafetyDataset(dataset)
    return recorded.filter(playing["controller"]) if playing["controller"] else recorded


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line. A user's mistake is one line, with no traceback."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: click.echo(
                f"warning: {message}", err=True
            )
            commands(arguments, prog_name="gym-safety-predict")
    except (SafetyPredictError, OSError) as error:
        click.echo(f"error: {' '.join(str(error).splitlines())}", err=True)
        sys.exit(1)
