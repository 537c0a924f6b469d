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
_SUBJECT_COLUMNS = ("subject", "patient", "individual", "animal", "specimen", "id")


def covariate(specimens: Specimens, name: str) -> np.ndarray:
    """The values of the column of this name, whatever its letter case and punctuation."""
    for column, values in specimens.covariates.items():
        if key_of(column) == key_of(name):
            return values
    columns = listing(list(specimens.covariates)) or "none; add a table of them with --covariates"
    raise InputError(f"There is no covariate {name!r}. The columns are: {columns}.")


def is_text(values: np.ndarray) -> bool:
    return values.dtype.kind in "OUS"


def group_names(values: np.ndarray, column: str) -> np.ndarray:
    """Each specimen's group, spelt one way and in lower case. It is empty where the value is.

    Letter case, spacing, Unicode's forms and full stops outside numbers make no difference. Names that differ by full
    stops are reported, and so are those that stay apart by no more than accents, hyphens, underscores or spaces.
    """
    texts = [f"{value:g}" if isinstance(value, float) else str(value) for value in values.tolist()]
    keys = {text: label_key(unicodedata.normalize("NFKC", text)) for text in texts}
    spellings_by_key: dict[str, list[str]] = defaultdict(list)
    for text, key in keys.items():
        without_stops = label_key(re.sub(r"\.(?!\d)", "", key))
        spellings_by_key[without_stops or key].append(text)

    group_of: dict[str, str] = {}
    look_alikes: dict[str, list[str]] = defaultdict(list)
    for key, spellings in spellings_by_key.items():
        name = unicodedata.normalize("NFC", spellings[0]).strip().lower()
        group_of |= dict.fromkeys(spellings, name)
        look_alikes[_bare(key)].append(name)
        differing_by_stops = {keys[text]: text for text in spellings}
        if len(differing_by_stops) > 1:
            listed = " and ".join(map(repr, differing_by_stops.values()))
            warnings.warn(f"In {column}, {listed} are taken as one.", GPMMWarning, stacklevel=2)
    for names in look_alikes.values():
        if len(names) > 1:
            listed = " and ".join(map(repr, names))
            warnings.warn(f"In {column}, {listed} are kept apart. Check their spelling.", GPMMWarning, stacklevel=2)
    return np.array([group_of[text] for text in texts])


def _bare(name: str) -> str:
    """A name without accents or what separates its words. What separates two numbers stays, and so do signs."""
    letters = "".join(letter for letter in unicodedata.normalize("NFD", name) if not unicodedata.combining(letter))
    return re.sub(r"(?<=[^\W\d])[-_ .,']+(?=\w)|(?<=\d)[-_ .,']+(?=[^\W\d])", "", letters)


def is_centroid_size(specimens: Specimens, term: str) -> bool:
    return key_of(term.removeprefix("log:")) == "size" and "size" not in map(key_of, specimens.covariates)


def design_matrix(specimens: Specimens, terms: Sequence[str], sizes: np.ndarray) -> tuple[list[str], np.ndarray]:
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
        if is_text(values):
            columns |= _indicator_columns(values, name, wants_logarithm=name != term)
        elif name == term:
            columns[term] = values.astype(float)
        elif (values <= 0).any():
            raise InputError(f"{name} has values of 0 or less, which have no logarithm. Leave out 'log:'.")
        else:
            columns[term] = np.log(values)
    if not columns or any(len(np.unique(values[np.isfinite(values)])) < 2 for values in columns.values()):
        raise InputError(f"Each covariate must vary between specimens. Check {listing(terms) or 'that one is given'}.")
    return list(columns), np.column_stack(list(columns.values()))


def _indicator_columns(values: np.ndarray, name: str, wants_logarithm: bool) -> dict[str, np.ndarray]:
    """For each group but the first, 1 for its members, 0 for the rest, and NaN where the cell is empty."""
    groups = group_names(values, name)
    levels = sorted(set(groups.tolist()) - {""})
    words = [level for level in levels if not is_number(level)]
    mixes_words_and_numbers = 0 < len(words) < len(levels)
    if mixes_words_and_numbers or len(levels) > MAX_LEVELS or wants_logarithm:
        raise InputError(
            f"{name} is neither numbers nor up to {MAX_LEVELS} groups: it holds {listing(words, 3)}. "
            "Correct or clear those cells."
        )
    return {f"{name}={level}": np.where(groups == "", np.nan, groups == level) for level in levels[1:]}


def subjects(specimens: Specimens, name: str | None = None, used: Sequence[str] = ()) -> tuple[str | None, np.ndarray]:
    """The column that tells who each specimen is from, if there is one, and for each specimen its subject's number."""
    if name is None:
        name = _likeliest_subject_column(specimens, used)
    if name is None:
        keys = np.array([label_key(specimen) for specimen in specimens.names])
    else:
        keys = group_names(covariate(specimens, name).astype(str), name)
    return name, np.unique(keys, return_inverse=True)[1]


def _likeliest_subject_column(specimens: Specimens, used: Sequence[str]) -> str | None:
    """A column named like "subject" that repeats, or else the one that sorts specimens into most groups of repeats.

    The latter is of text or whole numbers, and not `used` as a covariate. A wrong guess only makes validation stricter.
    """
    used_keys = {key_of(term.removeprefix("log:")) for term in used}
    named, unnamed = {}, {}
    for column, values in specimens.covariates.items():
        count = len(np.unique(values))
        if key_of(column).removesuffix("_id") in _SUBJECT_COLUMNS:
            if count < len(values):
                named[column] = count
        elif 5 <= count <= len(values) / 2 and key_of(column) not in used_keys:
            is_discrete = values.dtype.kind != "f" or (values == values.round()).all()
            if is_discrete:
                unnamed[column] = count
    counts = named or unnamed
    return max(counts, key=lambda column: counts[column], default=None)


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
