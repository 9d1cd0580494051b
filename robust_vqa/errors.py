"""The error that users can act on."""


class InputError(ValueError):
    """A file, flag or checkpoint cannot be used. The message says where the fault is and what to do about it."""
