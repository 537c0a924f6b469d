"""The folder that holds a cohort's results. docs/reference/cohort-folder.md states its layout."""

from __future__ import annotations

import hashlib
import json
import shutil
import tempfile
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from gpmm import io
from gpmm.errors import InputError
from gpmm.io.files.paths import cause_of, reading
from gpmm.io.models import read_model, write_model

VERSION = 2
"""Version 1 had no settings and no written.json."""
MANIFEST, TABLE = "cohort.json", "cohort.csv"
WRITTEN, UNFINISHED = "written.json", "unfinished"
"""The table's cells before anybody typed in it, and an empty file that lies there while cases are outstanding."""
Record = dict[str, Any]
"""What became of one case. Its status is "ok", "doubtful" or "failed"."""
_FORMATS: dict[str, tuple[Callable[..., object], Callable[..., object]]] = {
    "reference.ply": (io.read_surface, io.write_surface),
    "reference.vtp": (io.read_surface, io.write_surface),
    "reference.nrrd": (io.read_image, io.write_image),
    "landmarks.csv": (io.read_landmarks, io.write_landmarks),
    "model.gpmm": (read_model, write_model),
}
"""The reader and the writer of each input of which a folder keeps a copy."""
_LITTER = ("thumbs.db", "desktop.ini")


@dataclass(frozen=True)
class Folder:
    """The files of one cohort, of one round of its template, or of an accumulation of doses."""

    path: Path

    @cached_property
    def manifest(self) -> dict[str, Any]:
        """The settings, and the digests of the folder's copies of its inputs."""
        with reading(self.path / MANIFEST, "a cohort's description") as file:
            manifest = json.loads(file.read_bytes())
            if manifest["version"] > VERSION:
                raise InputError(f"{self.path} was written by a newer gpmm. Update gpmm.")
            return manifest

    @property
    def surfaces(self) -> bool:
        """Whether the cases are fitted as surfaces."""
        return self.manifest["kind"] == "surfaces"

    def file(self, role: str) -> Path | None:
        """The folder's own copy of the reference, the landmarks or the model."""
        return next((self.path / name for name in self.manifest["files"] if name.split(".")[0] == role), None)

    @property
    def reference(self) -> Path:
        return self.file("reference") or self.path / "reference"

    @property
    def is_filled(self) -> bool:
        """Whether the reference is in place, so that cases can be registered."""
        return (self.path / "cases").exists()

    def own_files(self) -> list[Path]:
        """The files that no other job may overwrite."""
        return [*map(self.path.joinpath, (MANIFEST, TABLE, WRITTEN, *_FORMATS)), *self.path.glob("cases/*")]

    def recorded_names(self) -> set[str]:
        """The names of all cases that were ever finished."""
        return {unicodedata.normalize("NFC", file.stem) for file in self.path.glob("cases/*.json")}

    def result(self, name: str) -> Path:
        """A case's fitted surface, or its transform."""
        return self.path / "cases" / (name + (self.reference.suffix if self.surfaces else ".h5"))

    def record(self, name: str) -> Record:
        """What became of a case. It is empty for one that was never finished."""
        try:
            return dict(json.loads(self._record(name).read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}

    def finish(self, name: str, record: Record) -> None:
        """Write a case's record, which marks it as finished."""
        io.write_json(record, self._record(name))

    def forget(self, name: str) -> None:
        """Remove a case's record and its result."""
        self._record(name).unlink(missing_ok=True)
        self.result(name).unlink(missing_ok=True)

    def claim(self, description: dict[str, Any]) -> None:
        """Refuse a folder that holds anything but this very cohort."""
        if (self.path / MANIFEST).exists():
            # Finding each case's side is the remedy for a first run without it.
            kept = [(key, value) for key, value in description.items() if (key, value) != ("mirror", "auto")]
            other = [key for key, value in kept if self.manifest.get(key) != value]
            if "settings" in other:
                earlier, asked = (source.get("settings") or {} for source in (self.manifest, description))
                other.remove("settings")
                other += [key for key in earlier | asked if earlier.get(key) != asked.get(key)]
            if other:
                raise self._refusal(f"other settings ({', '.join(other).replace('_', ' ')})")
            return
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if any(not file.name.lower().startswith((".", *_LITTER)) for file in self.path.iterdir()):
                raise InputError(f"{self.path} holds other files. Choose an empty or a new folder for the results.")
        except OSError as error:
            raise InputError(f"{self.path} cannot be written: {cause_of(error)}. Choose another folder.") from error
        io.write_json({"version": VERSION, **description}, self.path / MANIFEST)

    def fill(self, description: dict[str, Any], contents: dict[str, Any]) -> Folder:
        """Claim the folder for these settings, and for what is to be saved under each file's name."""
        self.claim(description)
        recorded = self.manifest.get("files", {})
        for name, written in recorded.items():
            if (self.path / name).exists() and digest(self.path / name) != written:
                raise InputError(
                    f"{self.path / name} was changed after the cohort began. Move it out of the folder to resume "
                    "without that change, or start a cohort with it in another folder."
                )
        with tempfile.TemporaryDirectory() as stage:

            def staged(name: str, content: object) -> str:
                _FORMATS[name][1](content, Path(stage, name))
                return digest(Path(stage, name))

            digests = {name: staged(name, content) for name, content in contents.items()}
            for name in sorted({*recorded, *digests}) if recorded else ():
                if recorded.get(name) == digests.get(name):
                    continue
                # Another version of gpmm or of a library may write the same content as other bytes.
                if name not in recorded or digests.get(name) != staged(name, _FORMATS[name][0](self.path / name)):
                    raise self._refusal(f"another {name}")
            with io.Outputs(*((self.path / name, ()) for name in (*digests, MANIFEST))) as outputs:
                for name in digests:
                    shutil.copyfile(Path(stage, name), outputs[self.path / name])
                manifest = self.manifest | {"version": VERSION, **description, "files": digests}
                io.write_json(manifest, outputs[self.path / MANIFEST])
        (self.path / "cases").mkdir(exist_ok=True)
        return Folder(self.path)

    def _refusal(self, what: str) -> InputError:
        return InputError(f"{self.path} holds a cohort with {what}. Repeat its command, or choose another folder.")

    def _record(self, name: str) -> Path:
        return self.path / "cases" / f"{name}.json"


def digest(path: Path) -> str:
    """The SHA-256 of a file."""
    with reading(path, "a file") as file, file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
