"""Finding and running Elastix's executables."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from gpmm.errors import InputError, RegistrationError
from gpmm.io.files.paths import PathLike, cause_of

_INSTALL = (
    "Install the SlicerElastix extension in Slicer, run `sudo apt install elastix` on Debian or Ubuntu, or download it "
    "from https://elastix.dev. Then put it on PATH, or name it with --elastix."
)
_CAUSES = {
    "too many samples map outside": "the scans overlap too little. Start it from GPMM's alignment, or add landmarks",
    "could not find enough image samples": "the mask is too small for its sampler. Use RandomSparseMask",
    "less than 4": "the scans are too thin for its image pyramid. Give a parameter file with fewer resolutions",
    "bad_alloc": "it ran out of memory. Crop the scans",
}


class ElastixError(RegistrationError):
    """Elastix ran, and failed."""


def find_elastix(given: PathLike | None = None) -> Path:
    """The executable: the given one (or the one in a given folder), else SlicerElastix's, else the one on PATH."""
    if given is None:
        program = _program_in(_extension_folders()) or shutil.which("elastix")
        if not program:
            raise InputError(f"Elastix was not found. {_INSTALL}")
    else:
        path = Path(given).expanduser()
        if path.is_dir():
            program = _program_in([path, path / "bin"])
        else:
            program = shutil.which(path) or shutil.which(path.absolute())
        if not program:
            raise InputError(f"{given} is not the elastix program, nor its folder. {_INSTALL}")
    return Path(program).absolute()


def run(program: Path, arguments: Sequence[str], folder: Path, poll: Callable[[], None]) -> str:
    """Run a program in a folder and return its output. `poll` is called ten times a second, and cancels by raising."""
    log = folder / "output.txt"
    with log.open("wb") as stream:
        try:
            process = subprocess.Popen(
                [program, *arguments],
                cwd=folder,
                env=_environment(program),
                stdin=subprocess.DEVNULL,
                stdout=stream,
                stderr=subprocess.STDOUT,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
        except OSError as error:
            raise InputError(f"{program} cannot be started ({cause_of(error)}). {_INSTALL}") from error
        try:
            while process.returncode is None:
                poll()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.1)
        finally:
            process.kill()
            process.wait()
    output = log.read_text("utf-8", errors="replace")
    if process.returncode:
        raise ElastixError(f"Elastix failed: {_cause(output, process.returncode)}.")
    return output


def _program_in(folders: Sequence[Path]) -> str | None:
    """The executable in the first of these folders that has one."""
    for folder in folders:
        if program := shutil.which("elastix", path=folder):
            return program
    return None


def _extension_folders() -> list[Path]:
    """Where SlicerElastix keeps its programs, if we are installed beside it or run by Slicer's Python."""
    homes = [*Path(__file__).parents[3:8]]
    if slicer := os.environ.get("SLICER_HOME"):
        homes += [*Path(slicer).glob("Extensions-*"), *Path(slicer).glob("*/Extensions-*")]
    extensions = [home / "SlicerElastix" for home in homes if home.name.startswith("Extensions-")]
    return [folder for extension in extensions for folder in [*extension.glob("lib/Slicer-*"), extension / "bin"]]


def _environment(program: Path) -> dict[str, str]:
    """Our environment, with the libraries of a downloaded build, and without Slicer's ITK plug-ins, which break it."""
    environment = {name: value for name, value in os.environ.items() if name != "ITK_AUTOLOAD_PATH"}
    folders = [folder for folder in (program.parent, program.parent.parent / "lib") if any(folder.glob("libANNlib*"))]
    if folders:
        for name in ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"):
            environment[name] = os.pathsep.join(filter(None, [*map(str, folders), environment.get(name)]))
    return environment


def _cause(output: str, status: int) -> str:
    """Why a run failed, and what to do: by a symptom that we recognise, or else in Elastix's first error."""
    for symptom, cause in _CAUSES.items():
        if symptom in output.lower():
            return cause
    errors = re.findall(r"^Description:(.+)", output, re.MULTILINE) or re.findall(r"(?im)^.*error.*$", output)
    if not errors:
        return f"it ended with status {status}. Check that it runs on its own"
    return re.sub(r"^.*(ERROR:|\(0x\w+\):)", "", errors[0]).strip(" .\r")[:300] + ". Check its settings"
