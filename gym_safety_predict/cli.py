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
from gym_safety_predict import files, records, storage, zoo
from gym_safety_predict.alarming import offered_trigger
from gym_safety_predict.data.dataset import SafetyDataset
from gym_safety_predict.errors import SafetyPredictError, require_extra, require_training
from gym_safety_predict.parallel import Workers
from gym_safety_predict.predictor import SafetyPredictor
from gym_safety_predict.report import evaluate, tables
from gym_safety_predict.report.forecasts import forecast_picture
from gym_safety_predict.report.page import write_report
from gym_safety_predict.scoring import ScoredEpisodes, Scorer
from gym_safety_predict.stats.calibration import METHODS, Settings
from gym_safety_predict.training import recipes
from gym_safety_predict.training.collection import Rollouts
from gym_safety_predict.training.fitting import fit
from gym_safety_predict.training.score_rollouts import score_rollouts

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


def _count_or_address(text: str | int) -> str | int:
    return int(text) if str(text).isdecimal() else text


def _numbers(text: str) -> list[int]:
    return [int(part) for part in text.replace(",", " ").split()]


def _lead(text: str) -> int | list[int]:
    numbers = _numbers(text)
    return numbers[0] if len(numbers) == 1 else numbers


_seed = click.option("--seed", type=click.IntRange(0), default=0, help="Fixes everything random.")
_workers = click.option(
    "--workers",
    type=_count_or_address,
    default=1,
    metavar="N|ADDRESS",
    help="Local processes, or a Dask scheduler.",
)
_overwrite = click.option("--overwrite", is_flag=True, help="Replace a predictor that is there.")
_playing = _options(
    click.option(
        "--env", default="carracing", help="A Gymnasium id, or a task: carracing, cartpole."
    ),
    click.option(
        "--env-kwargs", type=_json_object, default="{}", metavar="JSON", help="For gym.make."
    ),
    click.option("--safety", help="A cost in info, or a function as module:name."),
    click.option("--frames", help="A key of a Dict observation, or render."),
    click.option(
        "--controller",
        multiple=True,
        help="A zoo name, a folder, module:name or sb3:PPO:path.zip. Repeatable.",
    ),
    click.option("--episodes", type=int, help="How many to play."),
    _seed,
    _workers,
)
_alarm_lead = click.option(
    "--alarm-lead", type=_lead, metavar="N[,LONGEST]", help="The alarm's steps of warning."
)
_bounding = _options(
    _alarm_lead,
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
@click.argument("task", type=click.Choice(["carracing", "cartpole"]), default="carracing")
@click.option("--controller", help="Who drives.  [default: a weak DQN]")
@click.option("--seed", type=click.IntRange(0), help="The episode.  [default: an eventful one]")
@click.option("--horizon", type=int, help="Steps ahead.  [default: 20, or 15 for cartpole]")
@click.option("--steps", type=click.IntRange(2, 1000), default=400, help="The most steps to drive.")
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    default="demo.gif",
    help="The animation.",
)
def demo(**options: Any) -> None:
    """Watch a DQN drive, with its chance of staying safe, and again with a fallback."""
    from gym_safety_predict.demo import run_demo

    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # It opens no window, so it needs no display.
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
    generated = "carracing-driver-N, cartpole-driver-N (any whole number N)"
    for name in [*zoo.controllers(), *zoo.CAREFUL, generated]:
        click.echo(f"  {name}")


@commands.command()
@click.argument("recipe")
@click.option("--out", type=_FOLDER, help="For checkpoints and controllers.  [default: runs/NAME]")
def train_controller(recipe: str, out: Path | None) -> None:
    """Train an image-based DQN from RECIPE, a file or a shipped recipe's name. Resumable."""
    settings = recipes.read_recipe(recipes.ControllerRecipe, recipe)
    require_extra("train", "train-controller", "stable_baselines3", "onnx", "safetensors")
    from gym_safety_predict.training import dqn

    click.echo(f"Saved {dqn.train_controller(settings, out or Path('runs', settings.name))}")


@commands.command()
@click.argument("directory", type=_FOLDER)
@_playing
def collect(directory: Path, workers: Workers, **playing: Any) -> None:
    """Record labelled episodes into the dataset DIRECTORY. Resumable."""
    rollouts = _rollouts(**playing)
    rollouts.record(directory, workers, progress=True)
    click.echo(f"{directory} holds the {rollouts.episodes} episodes.")


@commands.command()
@click.argument("dataset", type=_FOLDER)
@click.option("--out", type=_FOLDER, required=True, help="The predictor's folder.")
@click.option("--horizons", type=_numbers, required=True, metavar="K,K,...", help="Steps ahead.")
@click.option(
    "--model",
    default="default",
    help="Or the paper's cnn, latent-lstm, composite-latent or composite-image.",
)
@click.option("--label", default="throughout", help="What cnn and latent-lstm learn.")
@click.option("--evaluator", default="cnn", help="A composite's: cnn, augmented or robust.")
@click.option("--safety-loss/--no-safety-loss", default=True, help="Whether a VAE has it.")
@click.option("--most-samples", type=int, help="The most that one network trains on.")
@click.option("--frame-size", type=int, help="The longer side of the default model's frames.")
@click.option("--work-dir", type=_FOLDER, help="Keeps checkpoints, and parts for other models.")
@click.option("--epochs", default=20, help="The most passes over the training episodes.")
@click.option("--window", type=int, help="Observations that a prediction sees.")
@click.option("--history", type=int, help="Latest actions whose averages it reads.")
@click.option(
    "--actions/--no-actions", "use_actions", default=True, help="Whether it sees actions."
)
@click.option("--device", default="auto", help="A torch device; auto is a GPU if there is one.")
@_options(_seed, _bounding, _overwrite)
def train(dataset: Path, out: Path, work_dir: Path | None, overwrite: bool, **options: Any) -> None:
    """Train, calibrate and test a predictor on DATASET. Resumable."""
    storage.check_free(out, overwrite)
    predictor = fit(dataset, work_dir=work_dir or out / ".training", **options)
    predictor.save(out, overwrite=overwrite)
    shutil.rmtree(out / ".training", ignore_errors=True)
    click.echo(f"{tables.quality(predictor.manifest.quality)}\nSaved {out}")


@commands.command()
@click.argument("predictor")
@click.argument("dataset", type=_FOLDER, required=False)
@click.option("--out", type=_FOLDER, required=True, help="The new predictor's folder.")
@click.option("--horizons", type=_numbers, metavar="K,K,...", help="Other ones, for a composite.")
@_options(_playing, _bounding, _overwrite)
def calibrate(
    predictor: str, dataset: Path | None, out: Path, overwrite: bool, **options: Any
) -> None:
    """Fit PREDICTOR to your controller without retraining.

    The episodes come from DATASET, or are played now with --controller and --episodes.
    """
    names = ("alpha", "bins", "method", "calibrators", "alarm_lead")
    bounding = {key: options.pop(key) for key in names}
    Settings(**bounding)
    storage.check_free(out, overwrite)
    require_extra("train", "calibrate", "netcal")
    loaded, work_dir = SafetyPredictor.load(predictor), out / ".rollouts"
    bounding |= {key: options[key] for key in ("seed", "workers")}
    horizons = options.pop("horizons")
    episodes = _episodes(loaded.scorer_for(horizons), dataset, work_dir, **options)
    loaded.calibrate(episodes, horizons=horizons, **bounding).save(out, overwrite=overwrite)
    shutil.rmtree(work_dir, ignore_errors=True)
    click.echo(f"Calibrated on {len(episodes)} episodes. Saved {out}")


@commands.command("evaluate")
@click.argument("predictor")
@click.argument("dataset", type=_FOLDER, required=False)
@click.option("--out", type=_FOLDER, default="evaluation", help="For the JSON and the HTML report.")
@click.option("--calibration", metavar="CONTROLLER", help="Use this controller's own calibration.")
@click.option("--miss-rate", type=float, help="What the alarm may miss.  [default: 0.1]")
@_options(_alarm_lead, _playing)
def evaluate_command(
    predictor: str, dataset: Path | None, out: Path, calibration: str | None, **options: Any
) -> None:
    """Measure PREDICTOR on episodes that it has not seen.

    The episodes come from DATASET, or are played now with --controller and --episodes.
    """
    require_extra("train", "evaluate", "matplotlib", "jinja2")
    loaded = SafetyPredictor.load(predictor)
    alarm = {key: options.pop(key) for key in ("alarm_lead", "miss_rate")}
    offered_trigger(loaded.calibration(calibration), loaded.manifest.model, *alarm.values())
    episodes = _episodes(loaded.scorer, dataset, out / ".rollouts", **options)
    shared = alarm | {key: options[key] for key in ("seed", "workers")}
    evaluation = evaluate(loaded, episodes, controller=calibration, progress=True, **shared)
    shutil.rmtree(out / ".rollouts", ignore_errors=True)
    click.echo(tables.as_text(evaluation))
    frames = episodes if isinstance(episodes, SafetyDataset) else None
    click.echo(f"Wrote {write_report(evaluation, out, Path(predictor).name, frames)}")


@commands.command()
@click.argument("recipe")
@click.option("--work-dir", type=_FOLDER, help="For stages and reports.  [default: runs/NAME]")
@click.option("--out", type=_FOLDER, help="The predictor's folder.  [default: WORK_DIR/predictor]")
@_options(_workers, _overwrite)
def run(
    recipe: str, work_dir: Path | None, out: Path | None, workers: Workers, overwrite: bool
) -> None:
    """Collect, train, calibrate and test as RECIPE says: a file or a shipped name. Resumable."""
    from gym_safety_predict.pipeline import Pipeline

    settings = recipes.read_recipe(recipes.PredictorRecipe, recipe)
    work_dir = work_dir or Path("runs", settings.name)
    out = out or work_dir / "predictor"
    for name, evaluation in Pipeline(settings, work_dir, workers).run(out, overwrite).items():
        click.echo(f"\n{name}: {tables.as_text(evaluation)}")
    click.echo(f"\nSaved {out}; the reports are in {work_dir / 'reports'}")


@commands.command()
@click.argument("predictor")
@click.argument("dataset", type=_FOLDER)
@click.option("--episode", default=0, help="Its position in the dataset.")
@click.option("--step", default=100, help="The step to forecast from.")
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), default="forecast.png")
def forecast(predictor: str, dataset: Path, episode: int, step: int, out: Path) -> None:
    """Show a composite PREDICTOR's forecast frames beside the true ones in DATASET."""
    scorer = SafetyPredictor.load(predictor).scorer
    files.write_bytes(out, forecast_picture(scorer, SafetyDataset(dataset), episode, step))
    click.echo(f"Wrote {out}")


@commands.command()
@click.argument("recipe")
@click.option("--size", default="small", help="One of the recipe's sizes, such as paper.")
@click.option("--work-dir", type=_FOLDER, help="For stages and tables.  [default: runs/NAME-SIZE]")
@_workers
def reproduce(recipe: str, size: str, work_dir: Path | None, workers: Workers) -> None:
    """Run the paper's five comparisons as RECIPE says: a file or a shipped name. Resumable."""
    require_training("reproduce")
    from gym_safety_predict.reproduction import plan, sweep

    settings = recipes.read_recipe(plan.ReproductionRecipe, recipe)
    if size not in settings.size:
        raise SafetyPredictError(
            f"unknown size {size!r}{records.suggestion(size, list(settings.size))}"
        )
    folder = (work_dir or Path("runs", f"{settings.name}-{size}")).absolute()
    click.echo(f"Wrote {sweep.Sweep(settings, settings.size[size], folder).run(workers)}")


def _rollouts(controller: Sequence[str], episodes: int | None, **rest: Any) -> Rollouts:
    if not controller or episodes is None:
        raise click.UsageError("Playing episodes takes --controller and --episodes.")
    return Rollouts(controllers=controller, episodes=episodes, **rest)


def _episodes(
    scorer: Scorer,
    dataset: Path | None,
    work_dir: Path,
    workers: Workers,
    **playing: Any,
) -> SafetyDataset | ScoredEpisodes:
    if dataset is None:
        return score_rollouts(scorer, _rollouts(**playing), workers=workers, work_dir=work_dir)
    source_of = click.get_current_context().get_parameter_source
    for name in ("episodes", "env", "env_kwargs", "safety", "frames"):
        if source_of(name) == click.core.ParameterSource.COMMANDLINE:
            raise click.UsageError(f"--{name.replace('_', '-')} is for playing, not for a DATASET.")
    recorded = SafetyDataset(dataset)
    return recorded.filter(playing["controller"]) if playing["controller"] else recorded


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line. A user's mistake is one line, with no traceback."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    sys.path.append(str(Path.cwd()))  # So that module:name finds the user's own files.
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: click.echo(
                f"warning: {message}", err=True
            )
            commands(arguments, prog_name="gym-safety-predict")
    except (SafetyPredictError, OSError) as error:
        click.echo(f"error: {' '.join(str(error).splitlines())}", err=True)
        sys.exit(1)
