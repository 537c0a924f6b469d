"""The failures a user can act on. Each message names the cause and the cure."""


class GPMMError(Exception):
    """A failure that the front ends show as one message, without a traceback."""


class InputError(GPMMError, ValueError):
    """A file or an argument cannot be used."""


class RegistrationError(GPMMError, RuntimeError):
    """The inputs were usable, but no trustworthy fit was found."""


class GPMMWarning(UserWarning):
    """Something was left out or looks doubtful, and the work went on."""
