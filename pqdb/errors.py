"""Every error and warning that pqdb raises."""

from typing import Self


class Error(Exception):
    """Base of all pqdb errors. The message is the argument and row where known, the `problem`, and `advice`.

    Only the advice speaks in Python's terms, so that another front end can give its own.
    """

    def __init__(
        self,
        problem: str = "",
        *,
        argument: str | None = None,
        row: int | None = None,
        field: str | None = None,
        advice: str | None = None,
    ) -> None:
        self.problem, self.argument, self.row, self.field, self.advice = problem, argument, row, field, advice
        place = argument if row is None else f"{argument}, row {row}"
        message = f"{place}: {problem}" if argument else problem
        super().__init__(f"{message}; {advice}" if advice else message)

    def at(self, argument: str, row: int | None = None) -> Self:
        """The same problem, found in another place."""
        return type(self)(self.problem, argument=argument, row=row, field=self.field, advice=self.advice)


class InvalidInput(Error, ValueError):
    """An argument was refused, and nothing was stored."""


class NotFound(Error, KeyError):
    """A database, collection or id does not exist."""

    __str__ = Exception.__str__  # KeyError would quote the message


class AlreadyExists(Error):
    """A collection, id or destination exists already."""


class ReadOnly(Error):
    """A write was tried on a read-only handle, on a read-only folder or inside a snapshot."""


class Busy(Error):
    """The call needs something that another task, thread or process holds."""


class Corrupt(Error):
    """Stored data is damaged or cut short."""


class UnsupportedFormat(Error):
    """The files are not a pqdb database that this version can read."""


class DiskFull(Error):
    """A write did not fit. Earlier data is intact."""


class UnknownFieldWarning(UserWarning):
    """Part of a call cannot apply to any row: no row has the field, or has a value of that type in it."""


class TrainingWarning(UserWarning):
    """Rows were stored, but the index could not be updated for them or fits them badly."""
