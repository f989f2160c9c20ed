"""Every refusal. A message names the cause, with the caller's numbers, and the way out."""


class TilerError(Exception):
    """Base of every refusal."""


class OptionError(TilerError, ValueError):
    """An argument has a value that cannot be used."""


class GeometryError(TilerError, ValueError):
    """The core, halo or image size does not fit the model."""


class SeamError(GeometryError):
    """Windows of a model that we cannot see into disagree with one larger window."""


class ModelError(TilerError):
    """The model cannot be read, or does not take this data."""


class UnsupportedError(ModelError):
    """The model is valid, but holds an operation that the executor does not run."""


class NotLocalError(UnsupportedError):
    """The model needs the whole image at once, or an image of one size."""


class NotAMapError(NotLocalError):
    """The model gives one vector for its whole input, as a classifier does."""


class MissingExtraError(TilerError, ImportError):
    """A package that only some runs need is not installed."""


class SourceError(TilerError):
    """The input cannot be opened or read."""


class SinkError(TilerError):
    """The output cannot be created or written."""


class OutputExistsError(SinkError):
    """A finished output is there already."""


class ResumeError(SinkError):
    """The output has unfinished work that this run cannot take up."""


class ClusterError(TilerError):
    """The run cannot be sent to Dask's workers, or they cannot carry it out."""


class BudgetError(TilerError):
    """The run does not fit in the memory or disk that it may use."""
