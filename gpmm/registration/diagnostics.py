"""What a registration has to say about itself. Programs read the code and the values, and people the message."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, cast

from gpmm.errors import GPMMWarning

HINT = "Check that both show the same anatomy, or add three or more landmarks."
MESSAGES = {
    "no-overlap": "The images do not overlap in their starting pose. Use the automatic alignment.",
    "mirrored": "The two images are mirror images, as a left and a right bone are. To register them so, ask for "
    "mirroring.",
    "no-match": "The images do not match (agreement {agreement:.2f}). " + HINT,
    "poor-match": "The images match poorly (agreement {agreement:.2f}), so look at the result. " + HINT,
    "ambiguous-pose": "Another pose, {distance_mm:.3g} mm away, matches about as well, so look at the result. "
    "A landmark would settle it.",
    "landmarks-contradicted": "The images contradict these landmarks, which were left out: {listing}.",
    "landmarks-missed": "These landmarks conflict with the images or with each other, and are missed: {listing}.",
    "previous-unsuited": "The images match poorly under the previous transform (agreement {agreement:.2f}), and it is "
    "corrected only round the landmarks. Check that it is of these images, or register without it.",
    "bones-unmatched": "These bones were not found in the moving image, and move with the tissue round them: "
    "{bones}. Check that both images show them.",
    "joints-locked": "The bones could not be matched one by one, so the joints stay locked. That takes two scans of "
    "one person, with one kind of contrast and a rigid alignment.",
    "other-side": "The target fits better mirrored. For a left and a right side, ask for mirroring (either side).",
    "same-side": "The target fits better unmirrored. Fit without mirroring.",
    "partly-matched": "Only {reference:.0%} of the reference and {target:.0%} of the target are matched. " + HINT,
    "surfaces-apart": "The surfaces remain a mean {distance_mm:.2g} mm apart. " + HINT,
    "distorted": "The reference had to be strongly distorted. " + HINT,
    "triangles-turned": "The fit turned {count:,} triangles over. Check the landmarks, or use a smoother prior.",
}
FAILURES = ("no-overlap", "mirrored", "no-match")


@dataclass(frozen=True)
class Diagnostic:
    """One finding about a registration.

    Parameters
    ----------
    code
        A key of `MESSAGES`, such as "ambiguous-pose". Codes stay when messages are reworded.
    values
        The figures behind it, ready for JSON. Lengths are in millimetres.

    Examples
    --------
    >>> finding = gpmm.Diagnostic("no-match", {"agreement": 0.1})
    >>> finding.failed, finding.summary()
    (True, {'code': 'no-match', 'agreement': 0.1})
    """

    code: str
    values: Mapping[str, float | str | list[float] | list[str]] = field(default_factory=dict)

    @property
    def failed(self) -> bool:
        """Whether the result must not be used. Otherwise it needs a look."""
        return self.code in FAILURES

    @property
    def message(self) -> str:
        """The cause and a hint, in a sentence or two."""
        labels, lengths = (cast(list, self.values.get(name, [])) for name in ("labels", "misses_mm"))
        misses = zip(labels[:10], lengths)
        listing = ", ".join(f"{label} ({miss:.1f} mm)" for label, miss in misses)
        return MESSAGES[self.code].format(listing=listing, **self.values)

    @property
    def cause(self) -> str:
        """The first sentence of the message, to which a program can add a hint of its own."""
        return self.message.partition(". ")[0].removesuffix(".") + "."

    def summary(self) -> dict[str, Any]:
        """The code and the values, ready for JSON.

        Returns
        -------
        dict
            With the code under "code".
        """
        return {"code": self.code, **self.values}


class Diagnosed:
    """What the results of image and surface fits share."""

    diagnostics: tuple[Diagnostic, ...]

    @property
    def doubts(self) -> tuple[str, ...]:
        """The messages of the diagnostics."""
        return tuple(finding.message for finding in self.diagnostics)

    @property
    def failed(self) -> bool:
        """Whether this is a failed fit, kept for inspection by `keep_failed`."""
        return any(finding.failed for finding in self.diagnostics)

    def _verdict(self) -> str:
        if self.failed:
            return ", failed"
        return ", doubtful" if self.diagnostics else ""

    def _diagnostics_summary(self) -> dict[str, Any]:
        return {"doubts": list(self.doubts), "diagnostics": [finding.summary() for finding in self.diagnostics]}


def warn(diagnostics: Iterable[Diagnostic]) -> None:
    """Warn the caller's caller of each doubt. A failure that was kept on request is no surprise."""
    for finding in diagnostics:
        if not finding.failed:
            warnings.warn(finding.message, GPMMWarning, stacklevel=3)
