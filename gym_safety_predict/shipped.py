"""Finding what ships with the package."""

import os
from pathlib import Path

from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.files import PathLike
from gym_safety_predict.records import suggestion


def root(name: str) -> Path:
    """The `zoo` or `training` folder: inside the package when installed, else beside it."""
    package = Path(__file__).parent
    installed = package / {"zoo": "_zoo", "training": "_recipes"}[name]
    return installed if installed.is_dir() else package.parent / name


def names_with(manifest: str) -> list[str]:
    """The names of the zoo's folders that hold this kind of manifest."""
    return sorted(path.parent.name for path in root("zoo").glob(f"*/{manifest}"))


def locate(name_or_folder: PathLike, manifest: str, kind: str) -> Path:
    """The folder of a zoo name or of a path. A string that could be either is refused."""
    if not isinstance(name_or_folder, str | os.PathLike):
        raise SafetyPredictError(f"expected a {kind}'s name or folder, got {name_or_folder!r}")
    folder, names = Path(name_or_folder), names_with(manifest)
    is_local = (folder / manifest).is_file()
    if isinstance(name_or_folder, str) and name_or_folder in names:
        if is_local and not folder.samefile(root("zoo") / folder):
            raise SafetyPredictError(
                f"{name_or_folder!r} is both a zoo {kind} and a folder here; write "
                f"'./{name_or_folder}' for the folder, or rename it to use the zoo's"
            )
        return root("zoo") / folder
    if not is_local:
        raise SafetyPredictError(
            f"{folder} is neither a folder with a {manifest} nor a zoo {kind}"
            + suggestion(folder.name, names)
        )
    return folder
