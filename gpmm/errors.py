"""The failures that a user can act on. Each message names the cause, and says what to do."""

from typing import Any


class GPMMError(Exception):
    """A failure that the command line and Slicer show as one message, without a traceback.

    Examples
    --------
    >>> try:
    ...     gpmm.io.read_image("absent.nrrd")
    ... except gpmm.GPMMError as error:
    ...     print(error)
    absent.nrrd does not exist. Check its name and folder.
    """


class InputError(GPMMError, ValueError):
    """A file or an argument cannot be used. The command line then ends with status 2.

    Examples
    --------
    >>> gpmm.io.as_landmarks([1, 2, 3])
    Traceback (most recent call last):
    gpmm.errors.InputError: Landmarks must be an (n, 2) or (n, 3) array, not one of shape (3,).
    """


class RegistrationError(GPMMError, RuntimeError):
    """The inputs were usable, but no trustworthy fit was found. The command line then ends with status 3.

    Parameters
    ----------
    message
        What went wrong, and what to try.
    diagnostics
        The reasons, each a `Diagnostic` with a code that a program can test. They are kept as an attribute.

    Examples
    --------
    >>> gpmm.RegistrationError("The scans do not overlap.").diagnostics
    ()
    """

    diagnostics: tuple[Any, ...]  # The class Diagnostic belongs to a higher layer.

    def __init__(self, message: str, diagnostics: tuple[object, ...] = ()) -> None:
        super().__init__(message)
        self.diagnostics = diagnostics


class GPMMWarning(UserWarning):
    """Something was left out or looks doubtful, and the work went on.

    Examples
    --------
    To make a script stop at the first doubt:

    >>> import warnings
    >>> with warnings.catch_warnings(action="error", category=gpmm.GPMMWarning):
    ...     image = gpmm.io.read_image("fixed.nrrd")
    """
