"""Covariates as numbers to regress on, and as subjects whose repeated scans must stay together."""

import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from gpmm.errors import GPMMWarning, InputError
from gpmm.geometry.labels import label_key
from gpmm.geometry.landmarks import listing
from gpmm.geometry.specimens import Specimens
from gpmm.io.tables import key_of
from gpmm.io.tables.numerals import is_number

FOLDS = 10
MAX_LEVELS = 12
_SUBJECTS = ("subject", "patient", "individual", "animal", "specimen")


def covariate(specimens: Specimens, name: str) -> np.ndarray:
    for own, values in specimens.covariates.items():
        if key_of(own) == key_of(name):
            return values
    known = listing(list(specimens.covariates)) or "none; add a table of them with --covariates"
    raise InputError(f"There is no covariate {name!r}. The columns are: {known}.")


def group_names(values: np.ndarray, column: str) -> np.ndarray:
    """Each specimen's group, spelt one way and in lower case. It is empty where the value is.

    Letter case, spacing, Unicode's forms and full stops outside numbers make no difference. Names that differ by full
    stops are reported, and so are those that stay apart by no more than accents, hyphens, underscores or spaces.
    """
    texts = [f"{value:g}" if isinstance(value, float) else str(value) for value in values.tolist()]
    keys = {text: label_key(unicodedata.normalize("NFKC", text)) for text in texts}
    groups: dict[str, list[str]] = defaultdict(list)
    for text, key in keys.items():
        groups[label_key(re.sub(r"\.(?!\d)", "", key)) or key].append(text)
    group_of: dict[str, str] = {}
    look_alikes: dict[str, list[str]] = defaultdict(list)
    for key, spellings in groups.items():
        name = unicodedata.normalize("NFC", spellings[0]).strip().lower()
        group_of |= dict.fromkeys(spellings, name)
        look_alikes[_bare(key)].append(name)
        if len(distinct := {keys[text]: text for text in spellings}) > 1:
            named = " and ".join(map(repr, distinct.values()))
            warnings.warn(f"In {column}, {named} are taken as one.", GPMMWarning, stacklevel=2)
    for names in look_alikes.values():
        if len(names) > 1:
            named = " and ".join(map(repr, names))
            warnings.warn(f"In {column}, {named} are kept apart. Check their spelling.", GPMMWarning, stacklevel=2)
    return np.array([group_of[text] for text in texts])


def _bare(name: str) -> str:
    """Without accents, and without what separates its words. What separates two numbers stays, and so do signs."""
    letters = "".join(letter for letter in unicodedata.normalize("NFD", name) if not unicodedata.combining(letter))
    return re.sub(r"(?<=[^\W\d])[-_ .,']+(?=\w)|(?<=\d)[-_ .,']+(?=[^\W\d])", "", letters)


def is_centroid_size(specimens: Specimens, term: str) -> bool:
    return key_of(term.removeprefix("log:")) == "size" and "size" not in map(key_of, specimens.covariates)


def design(specimens: Specimens, terms: Sequence[str], sizes: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Named columns (count, m), NaN where unknown, for terms such as "age", "log:age", "sex" or "size".

    "size" is the centroid size unless a column has that name. Text gives a 0/1 column for each value but the first.
    """
    columns: dict[str, np.ndarray] = {}
    for term in terms:
        name = term.removeprefix("log:")
        if is_centroid_size(specimens, term):
            require_one_unit(specimens)
            values = sizes
        else:
            values = covariate(specimens, name)
        if values.dtype.kind in "OUS":
            texts = group_names(values, name)
            levels = sorted(set(texts.tolist()) - {""})
            words = [level for level in levels if not is_number(level)]
            if 0 < len(words) < len(levels) or len(levels) > MAX_LEVELS or name != term:
                raise InputError(
                    f"{name} is neither numbers nor up to {MAX_LEVELS} groups: it holds {listing(words, 3)}. "
                    "Correct or clear those cells."
                )
            columns |= {f"{name}={level}": np.where(texts == "", np.nan, texts == level) for level in levels[1:]}
        elif name == term:
            columns[term] = values.astype(float)
        elif (values <= 0).any():
            raise InputError(f"{name} has values of 0 or less, which have no logarithm. Leave out 'log:'.")
        else:
            columns[term] = np.log(values)
    if not columns or any(len(np.unique(values[np.isfinite(values)])) < 2 for values in columns.values()):
        raise InputError(f"Each covariate must vary between specimens. Check {listing(terms) or 'that one is given'}.")
    return list(columns), np.column_stack(list(columns.values()))


def subjects(specimens: Specimens, name: str | None = None, used: Sequence[str] = ()) -> tuple[str | None, np.ndarray]:
    """The column that tells who each specimen is from, if any, and a number for each subject.

    Without a `name`, it is a column named like "subject" that repeats; or else, of those not `used`, the one of text or
    whole numbers that sorts the specimens into most groups of repeats. A wrong guess only makes validation stricter.
    """
    if name is None:
        taken = {key_of(term.removeprefix("log:")) for term in used}
        ranks = {}
        for own, values in specimens.covariates.items():
            count, named = len(np.unique(values)), key_of(own).removesuffix("_id") in (*_SUBJECTS, "id")
            whole = values.dtype.kind != "f" or (values == values.round()).all()
            if count < len(values) if named else whole and 5 <= count <= len(values) / 2 and key_of(own) not in taken:
                ranks[own] = named, count
        name = max(ranks, key=lambda own: ranks[own], default=None)
    if name is None:
        return None, np.unique([*map(label_key, specimens.names)], return_inverse=True)[1]
    return name, np.unique(group_names(covariate(specimens, name).astype(str), name), return_inverse=True)[1]


def subject_note(column: str | None, subjects: np.ndarray) -> str:
    how = f"told by the column {column}" if column else "one for each name"
    return f"Cross-validation leaves out whole subjects: {subjects.max() + 1}, {how}. --subject picks the column."


def folds(subjects: np.ndarray, count: int = FOLDS) -> list[np.ndarray]:
    """For each round of cross-validation, which specimens are left out. A subject is never split."""
    numbers = np.unique(subjects, return_inverse=True)[1]
    if numbers.max() < 3:
        raise InputError(f"Cross-validation takes at least 4 subjects, not {numbers.max() + 1}. Check --subject.")
    fold = np.random.default_rng(0).permutation(numbers.max() + 1)[numbers] % count
    return [fold == index for index in range(fold.max() + 1)]


def require_one_unit(specimens: Specimens) -> None:
    if not specimens.one_unit:
        raise InputError("Only some specimens have a SCALE, so their sizes cannot be compared. Give each its SCALE.")
