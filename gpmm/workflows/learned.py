"""What `learn` returns."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gpmm.errors import InputError
from gpmm.geometry.surface import Surface
from gpmm.kernels import PrincipalComponents, VaryingBSpline, amplitude_maps
from gpmm.models.learning.components import ModelQuality
from gpmm.models.model import Model
from gpmm.pictures.charts import Chart, Series

if TYPE_CHECKING:
    from gpmm.pictures.notebook import Illustration

CURVES = {
    "compactness": ("Share of the variance", "How much of the examples' variance the first modes hold."),
    "generalisation": ("Error (mm RMS)", "How far an example lies from the best fit of a model of the others."),
    "specificity": ("Distance (mm RMS)", "How far a random sample lies from the nearest example."),
}
"""The label of each curve's axis, and its meaning."""


@dataclass(frozen=True, eq=False, repr=False)
class Learned(Model):
    """A `Model` that still has the examples from which `gpmm.learn` made it. Those are not saved with it.

    Attributes
    ----------
    examples
        Their displacements (count, n, d) in millimetres, without their poses. None after an update.
    example_names
        Their names, in the same order.
    kernel, reference, terms, method, tolerance, pairs, pose, template
        As for any `Model`.

    Examples
    --------
    >>> bone = gpmm.io.read_surface("reference.ply")
    >>> model = gpmm.learn([bone.moved(bone.points * [1, 1, length]) for length in (0.9, 1.0, 1.2)])
    >>> model.curves["compactness"][:1].round(2)
    array([1.])
    >>> gpmm.io.write_surface(model.shape(0), "first.ply")
    >>> "Compactness" in model.page()
    True
    """

    examples: np.ndarray | None = None
    example_names: tuple[str, ...] = ()

    @property
    def components(self) -> PrincipalComponents:
        """The kernel that holds the mean and the modes, with the `count` of examples."""
        return components_of(self)

    @property
    def variances(self) -> np.ndarray:
        """Of the modes, summed over the vertices or the lattice, in square millimetres."""
        return self.components.variances

    @cached_property
    def curves(self) -> dict[str, np.ndarray]:
        """The model's quality by name, with a value for each number of modes up to 50.

        Distances are root-mean-squares over the vertices, in millimetres. "compactness" is the share of the variance
        held. "generalisation" is an example's distance from its projection into a model of the others: leave-one-out
        up to 20 examples, then 20-fold. "specificity" is the distance of a random sample from the nearest example,
        over 1,000 samples. An update has only the first.
        """
        if self.examples is None:
            return {"compactness": self.variances.cumsum() / self.variances.sum()}
        return vars(ModelQuality.of(self.examples))

    def shape(self, number: int) -> Surface:
        """One of the examples of a shape model.

        Parameters
        ----------
        number
            Its place in `example_names`, from 0.

        Returns
        -------
        Surface
            The example without its pose, on the reference's side.
        """
        if self.examples is None or self.surface is None:
            raise InputError("Only a model that was just learned from shapes has them.")
        return self.surface.moved(self.points + self.examples[number])

    def summary(self) -> dict[str, Any]:
        """What was learned.

        Returns
        -------
        dict
            The number of examples, the pose, the rank, the variances, the curves and any learned levels, for JSON.
        """
        summary = {"examples": self.components.count, "pose": self.components.pose, "rank": self.rank}
        levels = [{"spacing_mm": level.spacing, "sd_mm": level.sd} for level in self._levels]
        return summary | {"variances": self.variances, **self.curves} | ({"levels": levels} if levels else {})

    def page(self) -> str:
        """The curves, and the amplitude maps of a learned kernel.

        Returns
        -------
        str
            One HTML page.
        """
        from gpmm.pictures import notebook
        from gpmm.pictures.pages import document

        body = f"<p>{self.components.count} examples, {len(self.variances)} learned modes.</p>"
        for name in self.curves:
            body += f"<h2>{name.capitalize()}</h2><p>{CURVES[name][1]}</p>{self._chart(name).svg()}"
        if self._levels:
            body += "<h2>The learned kernel</h2>" + notebook.summary(_MAPS, None, *self._map_pictures())
        return document("Learned model", body)

    def _repr_html_(self) -> str:
        from gpmm.pictures import notebook

        facts = {"Examples": self.components.count, "Modes": len(self.variances), "Pose removed": self.components.pose}
        if self.template is not None and self.template.segmentation is not None:
            facts["Segments"] = ", ".join(segment.name for segment in self.template.segmentation.segments)
        return notebook.summary("Learned model", facts, self._chart("compactness"), *self._map_pictures())

    @property
    def _levels(self) -> list[VaryingBSpline]:
        return [node for node in self.kernel.walk() if isinstance(node, VaryingBSpline)]

    def _chart(self, name: str) -> Chart:
        values = self.curves[name]
        series = [Series("", range(1, len(values) + 1), values, line, "#0072b2") for line in (True, False)]
        return Chart(series, "Number of modes", CURVES[name][0])

    def _map_pictures(self) -> list[Illustration | None]:
        from gpmm.pictures import notebook

        image = None if self.template is None else self.template.image
        return [
            notebook.scan_picture(image, heat=amplitude, heat_title="SD (mm)", caption=name)
            for name, amplitude in amplitude_maps(self.kernel).items()
        ]


_MAPS = "How much each place varies at each scale"


def components_of(model: Model) -> PrincipalComponents:
    """The mean and the modes among a model's terms."""
    for node in model.kernel.walk():
        if isinstance(node, PrincipalComponents):
            return node
    raise InputError("The model has no learned part to update. Make one with gpmm learn.")
