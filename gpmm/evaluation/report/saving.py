"""Findings as the user gets them: printed, shown in a notebook, or saved as a page, JSON or CSV."""

import SimpleITK as sitk

from gpmm.evaluation.findings import Findings, accuracy, failures, verdict
from gpmm.evaluation.report import tables
from gpmm.evaluation.report.page import error_chart, page, title
from gpmm.evaluation.subtraction import subtraction_image
from gpmm.io.files.atomic import writing
from gpmm.io.files.paths import PathLike
from gpmm.io.files.text import write_json, write_text
from gpmm.io.tables import write_table


class Report(Findings):
    """The scores of one or more transforms on one pair of scans, as `evaluate`, `assess` and `compare` return them.

    `print` gives its tables and conclusions, and a notebook also shows the overlay.

    Attributes
    ----------
    methods : tuple of Method
        Each has its `name`, `transform` and `quality`. `compare` gives GPMM's first, and then Elastix's.
    before : Quality
        The scores of the scans as they are stored.
    after : Quality
        The scores of the first method.
    conditions : list of str
        What a reader must know to judge whether a comparison is fair.
    case
        The scans, and the data on which they were scored.

    Examples
    --------
    >>> report = gpmm.evaluate("fixed.nrrd", "moving.nrrd", "T.h5", check_segments=("F.seg.nrrd", "M.seg.nrrd"))
    >>> report
    <Report on Result: Mean Dice on 1 segment not used in the fit: 0... before, 0... after.>
    >>> report.after.segments[0].name
    'ulna'
    >>> report.rows()[0]["folds"], report.summary()["methods"][0]["method"], report.warnings()
    (0, 'Result', [])
    >>> report.headlines()[0]
    'Mean Dice on 1 segment not used in the fit: ...'
    >>> [criterion.measure for criterion in report.criteria(report.methods[0]) if criterion.within is None]
    ['Target registration error, mean (mm)', 'Inverse consistency, 95th percentile (mm)']
    >>> gpmm.io.write_image(report.difference(), "difference.nrrd")
    >>> report.save("scores.csv")
    """

    def save(self, path: PathLike) -> None:
        """Write the report. It holds no paths, node names or DICOM tags.

        Parameters
        ----------
        path
            Its ending chooses the page with pictures (.html), `summary` (.json) or `rows` (.csv).
        """
        with writing(path, (".html", ".htm", ".json", ".csv")) as file:
            if file.suffix.lower() == ".csv":
                rows = self.rows()
                write_table(list(rows[0]), [list(row.values()) for row in rows], file)
            elif file.suffix.lower() == ".json":
                write_json(self.summary(), file)
            else:
                write_text(page(self), file)

    def difference(self) -> sitk.Image:
        """The subtraction image by the first method.

        Returns
        -------
        SimpleITK.Image
            The warped moving scan minus the fixed one, as `gpmm.subtract` gives it.
        """
        return subtraction_image(self.case.fixed, self.case.moving, self.methods[0].transform)

    def __str__(self) -> str:
        parts = (tables.overview, tables.rigid_part, tables.segments, tables.structures, tables.tolerances)
        printed = [str(table) for table in (part(self) for part in parts) if table.rows]
        sentences = [*self.conclusions(), *self._verdicts(), *self.warnings(), *self.conditions]
        return "\n\n".join([*printed, "\n".join(sentences)])

    def _repr_html_(self) -> str:
        from gpmm.pictures import notebook

        overlays = [
            notebook.overlay_picture(self.case.fixed, self.case.moving, method.transform, caption=method.name)
            for method in self.methods
        ]
        return notebook.summary(
            title(self),
            None,
            tables.overview(self),
            *overlays,
            error_chart(self),
            notes=[*accuracy(self), *self._verdicts(), *self.conditions],
            warnings=[*failures(self), *self.warnings()],
        )

    def _verdicts(self) -> list[str]:
        return [verdict(self, method) for method in self.methods if not method.failed]
