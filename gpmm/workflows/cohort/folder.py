"""The folder that holds a cohort's results. docs/cohorts.md states its layout."""

from __future__ import annotations

import hashlib
import json
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from gpmm.errors import InputError
from gpmm.io import write_json
from gpmm.io.atomic import writing
from gpmm.io.paths import cause_of, reading

VERSION = 1
MANIFEST, TABLE = "cohort.json", "cohort.csv"
Record = dict[str, Any]
"""What became of one case. Its status is "ok", "doubtful" or "failed"."""


@dataclass(frozen=True)
class Folder:
    path: Path

    @cached_property
    def manifest(self) -> dict[str, Any]:
        with reading(self.path / MANIFEST, "a cohort's description") as file:
            manifest = json.loads(file.read_bytes())
            if manifest["version"] > VERSION:
                raise InputError(f"{self.path} was written by a newer gpmm. Update gpmm.")
            return manifest

    @property
    def surfaces(self) -> bool:
        return self.manifest["kind"] == "surfaces"

    def file(self, role: str) -> Path | None:
        """The folder's own copy of the reference, the landmarks or the model."""
        return next((self.path / name for name in self.manifest["files"] if name.split(".")[0] == role), None)

    @property
    def reference(self) -> Path:
        return self.file("reference") or self.path / "reference"

    def result(self, name: str) -> Path:
        """A case's fitted surface, or its transform."""
        return self.path / "cases" / (name + (self.reference.suffix if self.surfaces else ".h5"))

    def record(self, name: str) -> Record:
        """Empty for a case that was never finished."""
        try:
            return dict(json.loads(self._record(name).read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}

    def finish(self, name: str, record: Record) -> None:
        write_json(record, self._record(name))

    def forget(self, name: str) -> None:
        self._record(name).unlink(missing_ok=True)
        self.result(name).unlink(missing_ok=True)

    def claim(self, description: dict[str, Any]) -> None:
        """Refuse a folder that holds anything but this very cohort."""
        if (self.path / MANIFEST).exists():
            if any(self.manifest.get(key) != value for key, value in description.items()):
                raise InputError(
                    f"{self.path} holds a cohort with another reference or other settings. "
                    "Repeat those to resume it, or choose another folder."
                )
            return
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if any(not file.name.startswith(".") for file in self.path.iterdir()):
                raise InputError(f"{self.path} holds other files. Choose an empty or a new folder for the results.")
        except OSError as error:
            raise InputError(f"{self.path} cannot be written: {cause_of(error)}. Choose another folder.") from error
        write_json({"version": VERSION, **description}, self.path / MANIFEST)

    def fill(self, description: dict[str, Any], files: dict[str, Callable[[Path], None]]) -> Folder:
        """Claim the folder for these settings and files, each given by its name and its writer."""
        with tempfile.TemporaryDirectory() as stage:
            for name, write in files.items():
                write(Path(stage, name))
            digests = {name: digest(Path(stage, name)) for name in files}
            known = self.manifest if (self.path / MANIFEST).exists() else None
            self.claim(description | ({} if known and "files" not in known else {"files": digests}))
            for name in files:
                with writing(self.path / name) as file:
                    shutil.copyfile(Path(stage, name), file)
        write_json({"version": VERSION, **description, "files": digests}, self.path / MANIFEST)
        (self.path / "cases").mkdir(exist_ok=True)
        return Folder(self.path)

    def _record(self, name: str) -> Path:
        return self.path / "cases" / f"{name}.json"


def digest(path: Path) -> str:
    with reading(path, "a file") as file, file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
