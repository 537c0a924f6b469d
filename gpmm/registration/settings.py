"""Every choice that a registration of images can be given, in one object."""

from __future__ import annotations

import os
from dataclasses import dataclass, fields, replace
from difflib import get_close_matches
from numbers import Real
from typing import Any, TypedDict

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.geometry.intensities import UNITS

CHOICES: dict[str, tuple[str, ...]] = {
    "subjects": ("auto", "same", "different"),
    "similarity": ("auto", "correlation", "difference", "multimodal", "none"),
    "amplitudes": ("auto", "learned", "given"),
    "bones": ("auto", "rigid", "free"),
    "joints": ("auto", "free", "locked"),
    "lungs": ("auto", "sliding", "attached"),
    "directions": ("auto", "both", "forward"),
    "fixed_units": ("auto", *UNITS),
    "moving_units": ("auto", *UNITS),
}
"""The words that each of these settings takes."""


@dataclass(frozen=True, eq=False)
class Settings:
    """How two images are registered. "auto" and None leave a choice to the images.

    A result's `settings` hold what was chosen, and can be given to another registration.

    Parameters
    ----------
    subjects
        "same" if both scans show one person, or "different". By default, one person's scans are told by a fine rigid
        match of their bones, or by little strain.
    similarity
        "correlation" is local, and ignores contrast agent, shading and changes in lung density; it also serves for
        cone-beam CT. "multimodal" is correlation through a fitted contrast curve, for CT against MR. One of those two
        is the default. "difference" is for images whose values should be equal up to an offset. With "none" the
        segments alone drive the fit, so label maps can serve as their own images.
    alignment
        "rigid", "similarity" or "affine" to find such a pose; "none" for the stored one; or a linear transform from
        fixed to moving points, as a matrix, a SimpleITK transform or a file. By default it is rigid for one person,
        and otherwise affine.
    deformable
        False makes the alignment the only step.
    mirror
        Register a left side to a right one.
    detail
        The finest scale, in millimetres. By default about 5 million samples fill the fitted box, and the finest knots
        are 4 samples apart, but no closer than 2.4 voxels. Half the detail takes about eight times the work in 3D.
    amplitudes
        "learned" lets the pair set the prior's standard deviations, as it does for the default prior and the presets;
        "given" keeps them, as it does for any other prior.
    bones
        "rigid" keeps the shape of what is bone in CT; or "free". They are rigid for one person under the default prior
        and the presets, unless they have clearly deformed.
    joints
        "free" gives each bone a rigid motion of its own, of any size, before the soft tissue is fitted; "locked" leaves
        all to the prior. They are free for a prior with bones, such as `bones-in-tissue`; and under the default prior
        and the presets, if two CTs plainly show one skeleton whose bones have moved against each other.
    lungs
        "sliding" lets the lungs of a CT slide along the ribs, as the default prior does if it finds them; or
        "attached".
    directions
        "both" also fits from moving to fixed and makes the two agree, as with the default prior and the presets.
        "forward" takes about half the work, and depends on which scan is fixed.
    fixed_units, moving_units
        How a CT is stored: "hu", "hu+1024" or "hu/1000"; or "other", as for MR. By default CT is told by its peak of
        soft tissue. Units matter only for finding bone, lung and the padding outside the scan circle.
    grow
        The number of functions that a Newton basis may gain where the images ask for them.
    keep_failed
        Return a fit that has failed, for inspection, in place of raising `RegistrationError`.

    Examples
    --------
    >>> settings = gpmm.Settings(subjects="Same", detail=5)
    >>> settings.subjects, settings.summary()["detail"]
    ('same', 5)
    """

    subjects: str = "auto"
    similarity: str = "auto"
    alignment: str | os.PathLike[str] | np.ndarray | sitk.Transform | None = "auto"
    deformable: bool = True
    mirror: bool = False
    detail: float | None = None
    amplitudes: str = "auto"
    bones: str = "auto"
    lungs: str = "auto"
    directions: str = "auto"
    fixed_units: str = "auto"
    moving_units: str = "auto"
    grow: int = 0
    keep_failed: bool = False
    joints: str = "auto"

    def __post_init__(self) -> None:
        for name, words in CHOICES.items():
            word = str(getattr(self, name)).strip().lower()
            if word not in words:
                raise InputError(f"Unknown {name} {getattr(self, name)!r}. Choose one of {', '.join(words)}.")
            object.__setattr__(self, name, word)
        if self.detail is not None and not isinstance(self.detail, Real):
            raise InputError(f"The detail must be a number of millimetres, not {self.detail!r}.")

    def summary(self) -> dict[str, Any]:
        """The settings, ready for JSON and free of paths: a given pose is only said to be "given".

        Returns
        -------
        dict
            By the fields' names.
        """
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        if not isinstance(self.alignment, str) or "." in self.alignment:
            values["alignment"] = "none" if self.alignment is None else "given"
        return values


class Choices(TypedDict, total=False):
    """The fields of `Settings`, as keywords."""

    subjects: str
    similarity: str
    alignment: str | os.PathLike[str] | np.ndarray | sitk.Transform | None
    deformable: bool
    mirror: bool
    detail: float | None
    amplitudes: str
    bones: str
    joints: str
    lungs: str
    directions: str
    fixed_units: str
    moving_units: str
    grow: int
    keep_failed: bool


def with_choices(settings: Settings, choices: Choices) -> Settings:
    """The settings with some fields replaced. A misspelt name is refused with the one that was probably meant."""
    names = [field.name for field in fields(Settings)]
    for unknown in choices.keys() - set(names):
        guesses = get_close_matches(unknown, names, 1)
        hint = f"Did you mean {guesses[0]}?" if guesses else "See help(gpmm.register) and help(gpmm.Settings)."
        raise TypeError(f"There is no argument or setting {unknown}. {hint}")
    return replace(settings, **choices)
