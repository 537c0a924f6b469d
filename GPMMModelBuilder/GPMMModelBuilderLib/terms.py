"""The editor of kernel terms."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

import slicer
from slicer.i18n import tr as _

from gpmm import InputError, scene
from gpmm.models.priors.terms import LUNGS, Term
from gpmm.scene.gui.form import VISIBLE, Value
from gpmm.scene.gui.listing import Listing
from gpmm.scene.jobs.data import Keywords
from gpmm.scene.jobs.priors import EditedTerm, PriorTerms, form_part
from gpmm.scene.nodes.convert import node_of
from gpmm.scene.nodes.models import write_text
from gpmm.scene.nodes.segmentations import Segments
from GPMMModelBuilderLib.accuracy import AccuracySection

EDITED_TERMS = "terms"
"""The choice of prior that stands for this list."""
_SIZES = {"affine": ("termStrain", 100), "rigid": ("termDegrees", 1), "bones": ("termDegrees", 1)}
"""The widget that holds each kind's size, and its unit, where that is not termSize."""
_ABSENT = -1.0
"""The stored size or standard deviation of a term whose kind has none."""


class TermsSection(Listing):
    ui_file, tab, order, item = "GPMMModelBuilderTerms.ui", "terms", 10, "term"

    def choices(self) -> dict[str, dict[str, str]]:
        return {
            "termKind": {
                "gaussian": _("Gaussian"),
                "bspline": _("B-spline level"),
                "matern": _("Matern"),
                "wendland": _("Wendland"),
                "affine": _("Affine"),
                "rigid": _("Rigid"),
                "bones": _("Rigid bones in the terms above"),
            },
            "termAxis": {
                "": _("No direction"),
                "long": _("The long axis"),
                "left-right": _("Left to right"),
                "front-back": _("Front to back"),
                "head-foot": _("Head to foot"),
                "line": _("A markups line"),
            },
        }

    def setup(self) -> None:
        super().setup()
        self.on_click("fromPresetButton", self.from_preset, "reference", lambda: self.form["preset"] != EDITED_TERMS)
        self.on_click("loadPriorButton", self.load, "reference")
        self.on_click("savePriorButton", self.save, "reference", self.editing)
        self.on_click("addTermButton", self.add)
        self.on_click("removeTermButton", self.remove, self.editing)

    def refresh(self) -> None:
        super().refresh()
        form = self.form
        size = _size_widget(form["termKind"])[0]
        has_region = form["termRegion"] is not None
        takes_rules = form["termKind"] != "bones"
        shown = {name: name == size and form[size] != _ABSENT for name in ("termSize", "termStrain", "termDegrees")}
        shown |= {
            "termList": True,
            "termKind": self.remainder(self.current) is None,
            "termSd": form["termSd"] != _ABSENT,
            "termRegion": True,
            "termRegionSegment": has_region,
            "termSoftness": has_region,
            "termOutside": takes_rules and (has_region or form["termLungs"]),
            "termLungs": takes_rules and not has_region,
            "termPlane": takes_rules,
            "termShare": takes_rules and form["termPlane"] is not None,
            "termAxis": takes_rules,
            "termFactor": takes_rules and form["termAxis"] != "",
            "termLine": takes_rules and form["termAxis"] == "line",
        }
        for name, visible in shown.items():
            self.set_visible(name, visible and self.editing())

    def editing(self) -> bool:
        """The terms are hidden while a preset is chosen, since Build would not use them."""
        return self.form["preset"] == EDITED_TERMS and bool(self.numbers())

    def terms(self) -> list[Term | EditedTerm]:
        return [self.term(number) for number in self.numbers()]

    def preset_nodes(self) -> Keywords:
        """What the chosen preset needs besides the reference."""
        preset = self.form["preset"]
        bones = self.form.segments("bones") if preset == "bones-in-tissue" else None
        return {"plane": self.form["plane"] if preset == "symmetric" else None, "bones": bones}

    def remainder(self, number: int) -> slicer.vtkMRMLTextNode | None:
        """The hidden node that keeps whatever a prior file says of this term and the widgets cannot show."""
        return self.form.node.GetNodeReference(f"termRemainder{number}")

    def term(self, number: int) -> Term | EditedTerm:
        value = self.values(number)
        size, unit = _size_widget(value("termKind"))
        region = self.form.segments("termRegion", lambda name: f"{name}{number}")
        if region is None and value("termLungs"):
            region = LUNGS
        axis = value("termAxis") or None
        if axis == "line" and (axis := value("termLine")) is None:
            raise InputError(_("A term moves more along a markups line, but has none. Choose its line."))
        term = Term(
            kind=value("termKind"),
            size=None if value(size) == _ABSENT else value(size) / unit,
            sd=None if value("termSd") == _ABSENT else value("termSd"),
            region=region,
            outside=region is not None and value("termOutside"),
            softness=value("termSoftness") or None,
            plane=value("termPlane"),
            share=value("termShare") / 100,
            axis=axis,
            factor=value("termFactor"),
        )
        if term.kind == "bones":
            term = replace(term, options=json.loads(self.form.node.GetParameter(f"termOptions{number}") or "{}"))
        remainder = self.remainder(number)
        return term if remainder is None else EditedTerm(term, remainder.GetText())

    def describe(self, number: int) -> str:
        value = self.values(number)
        kind, region = value("termKind"), value("termRegion")
        titles = {"varyingbspline": _("Learned B-spline level"), "model": _("Modes of a model")}
        title = (self.choices()["termKind"] | titles).get(kind, kind.capitalize())
        if kind not in _SIZES and value("termSize") != _ABSENT:
            title += f" {value('termSize'):.3g} mm"
        parts = [title]
        if value("termSd") != _ABSENT:
            parts.append(_("moves {sd:.3g} mm").format(sd=value("termSd")))
        if region is not None:
            name = _region_name(region, value("termRegionSegment"))
            parts.append((_("outside {name}") if value("termOutside") else _("in {name}")).format(name=name))
        elif value("termLungs"):
            parts.append(_("outside the lungs") if value("termOutside") else _("in the lungs"))
        if value("termPlane"):
            parts.append(_("symmetric"))
        if value("termAxis"):
            parts.append(_("directed"))
        if self.remainder(number) is not None:
            parts.append(_("with more from its file"))
        return ", ".join(parts)

    def from_preset(self) -> None:
        question = _("Replace your kernel terms by those of the preset?")
        if not self.numbers() or slicer.util.confirmOkCancelDisplay(question):
            reference = self.form.segments("reference")
            self.start(scene.preset_terms.task(self.form["preset"], reference, **self.preset_nodes()), self.adopt)

    def save(self) -> None:
        if path := self.ask_to_save(_("Save the prior"), "prior.toml", _("Prior file (*.toml)")):
            task = scene.save_prior.task(self.terms(), self.form.segments("reference"), path, **self.panel.options())
            self.start(task, lambda _nothing: _("Saved {path}.").format(path=path))

    def load(self) -> None:
        if not (path := self.ask_to_open(_("Load a prior"), _("Prior file (*.toml *.txt)"))):
            return
        if self.numbers() and not slicer.util.confirmOkCancelDisplay(_("Replace your kernel terms by the file's?")):
            return

        def done(prior: PriorTerms) -> str:
            self.panel.section(AccuracySection).adopt(prior.settings)
            return self.adopt(prior.terms, prior.remainders)

        self.start(scene.load_prior.task(path, self.form.segments("reference")), done)

    def adopt(self, terms: list[Term], remainders: Sequence[str] = ()) -> str:
        """Replace the list by these terms."""
        numbers = []
        with slicer.util.NodeModify(self.form.node):
            for term, remainder in zip_longest(terms, remainders):
                numbers.append(self.new_number())
                for name, value in _widget_values(form_part(term)).items():
                    self.form[name] = value
                self.form.node.SetParameter(f"termOptions{self.current}", json.dumps(form_part(term).options))
                if remainder:
                    node = slicer.vtkMRMLTextNode()
                    node.SetName("GPMM term")
                    node.SetHideFromEditors(True)
                    write_text(node, remainder)
                    slicer.mrmlScene.AddNode(node)
                    self.form.node.SetNodeReferenceID(f"termRemainder{self.current}", node.GetID())
            self.current = numbers[0]
            self.store(numbers)
        return _("Select a term to edit it, then press Build.")

    def store(self, numbers: Sequence[int]) -> None:
        dropped = [self.remainder(number) for number in self.numbers() if number not in numbers]
        with slicer.util.NodeModify(self.form.node):
            super().store(numbers)
            self.form["preset"] = EDITED_TERMS
        for node in filter(None, dropped):
            slicer.mrmlScene.RemoveNode(node)


def _size_widget(kind: str) -> tuple[str, int]:
    """The name of the widget that holds a kind's size, and how many of its units make one of the term's."""
    return _SIZES.get(kind, ("termSize", 1))


def _region_name(region: slicer.vtkMRMLNode, segment_id: str) -> str:
    if region.IsA("vtkMRMLSegmentationNode") and (segment := region.GetSegmentation().GetSegment(segment_id)):
        return segment.GetName()
    return region.GetName()


def _widget_values(term: Term) -> dict[str, Value]:
    size, unit = _size_widget(term.kind)
    values = {
        "termKind": term.kind,
        size: _ABSENT if term.size is None else term.size * unit,
        "termSd": _ABSENT if term.sd is None else term.sd,
        "termPlane": term.plane,
        "termShare": 100 * term.share,
        "termFactor": term.factor,
        "termOutside": term.outside,
        "termSoftness": term.softness or 0.0,
    }
    if isinstance(term.axis, str | None):
        values["termAxis"] = term.axis or ""
    else:
        values |= {"termAxis": "line", "termLine": term.axis}
    if term.in_lungs:
        values["termLungs"] = True
    elif term.region is not None:
        values["termRegion"] = node_of(term.region)
        if isinstance(term.region, Segments):  # The form offers one segment, or the visible ones.
            values["termRegionSegment"] = term.region.names[0] if len(term.region.names) == 1 else VISIBLE
    return values
