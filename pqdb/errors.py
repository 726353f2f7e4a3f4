"""Every error and warning that pqdb raises."""

from typing import Self


class Error(Exception):
    """The base of all pqdb errors.

    A message says where the problem is, what it is and what to do, as in
    `vectors, row 217: value 3 is nan (NaN and infinity are refused)`.

    Attributes:
        argument: The name of the argument at fault, or None.
        row: The row at fault, counted from 0, or None.
        field: The metadata field at fault, or None.
        problem: What was expected and what came.
        advice: What to do about it, or None. Only this part speaks in Python's terms, so that a program with
            another interface can give its own.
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
        """Restate the error for another place, such as a row of the file that a batch came from.

        Args:
            argument: The name of that place.
            row: The row in it.

        Returns:
            A new error of the same class.

        Example:
            >>> str(pqdb.InvalidInput("the id is empty", argument="ids", row=2).at("films.csv", 1002))
            'films.csv, row 1002: the id is empty'
        """
        return type(self)(self.problem, argument=argument, row=row, field=self.field, advice=self.advice)


class InvalidInput(Error, ValueError):
    """A `ValueError`: an argument is wrong or past a limit, or the database is closed. Nothing was stored."""


class NotFound(Error, KeyError):
    """A `KeyError`: a database, a collection or an id does not exist."""

    __str__ = Exception.__str__  # KeyError would quote the message


class AlreadyExists(Error):
    """A collection, id or destination exists already, or a destination is no backup that can be updated."""


class ReadOnly(Error):
    """A write was tried on a read-only handle, on a read-only folder or inside a snapshot."""


class Busy(Error):
    """Another task, thread or process holds what the call needs, or the call cannot run in a transaction."""


class Corrupt(Error):
    """Stored data is damaged or cut short."""


class UnsupportedFormat(Error):
    """The files are not a pqdb database that this version can read."""


class DiskFull(Error):
    """A write did not fit on the disk, or a transaction in the address space. Earlier data is intact."""


class ModelError(Error):
    """An embedding model is missing, cannot be loaded or has changed. Rows can still be read and searched."""


class UnknownFieldWarning(UserWarning):
    """Part of a call cannot apply to any row: no row has the field, or has a value of that type in it."""


class TrainingWarning(UserWarning):
    """Rows were stored, but the index could not be updated for them or fits them badly."""
