"""The exceptions, which the extension module raises too."""


class Error(RuntimeError):
    """A failure of the engine, or of Lua code."""

    __module__ = "tshell"


class MissingFileError(Error, FileNotFoundError):
    """A model's file is not there."""

    __module__ = "tshell"
