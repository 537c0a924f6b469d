"""Findings as the user gets them: printed, or saved as a page, JSON or CSV."""

import SimpleITK as sitk

from gpmm.evaluation.report import tables
from gpmm.evaluation.report.findings import Findings
from gpmm.evaluation.report.page import page
from gpmm.evaluation.subtraction import subtraction_image
from gpmm.io.files.atomic import writing
from gpmm.io.files.paths import PathLike
from gpmm.io.files.text import write_json, write_text
from gpmm.io.tables import write_table


class Report(Findings):
    """What `evaluate`, `assess` and `compare` return."""

    def save(self, path: PathLike) -> None:
        """Write the page (.html), the summary (.json) or the rows (.csv)."""
        with writing(path, (".html", ".htm", ".json", ".csv")) as file:
            if file.suffix.lower() == ".csv":
                rows = self.rows()
                write_table(list(rows[0]), [list(row.values()) for row in rows], file)
            elif file.suffix.lower() == ".json":
                write_json(self.summary(), file)
            else:
                write_text(page(self), file)

    def __str__(self) -> str:
        parts = [tables.overview(self), tables.rigid_part(self), tables.segments(self), tables.structures(self)]
        printed = [str(table) for table in (*parts, tables.tolerances(self)) if table.rows]
        verdicts = [self.verdict(method) for method in self.methods if not method.failed]
        sentences = [*self.conclusions(), *verdicts, *self.warnings(), *self.conditions]
        return "\n\n".join([*printed, "\n".join(sentences)])

    def difference(self) -> sitk.Image:
        """The subtraction image by the first method: the warped moving scan minus the fixed one."""
        return subtraction_image(self.case.fixed, self.case.moving, self.methods[0].transform)
