"""The calls that bring text in."""

from __future__ import annotations  # so that help() shows the types by their names

import os
from collections.abc import Sequence

from pqdb import inputs
from pqdb.collection.base import Handle
from pqdb.connection import absolute
from pqdb.results.records import Ingested
from pqdb.types import Progress


class Texts(Handle):
    """Text in"""

    def ingest(
        self,
        path: str | os.PathLike[str],
        *,
        glob: str | Sequence[str] | None = None,
        progress: Progress | None = None,
    ) -> Ingested:
        """Make the collection agree with a file or folder of text, Markdown, HTML, PDF and source code.

        Each file is cut into passages that the model can read. A passage is a row with the fields `text`,
        `source`, `line` and `heading`. Only new text is embedded, and a file's passages change in one commit,
        so a run that was stopped is mended by the next. Rows from elsewhere stay as they are.

        Args:
            path: The file or folder. Hidden, ignored and binary files in it are skipped, and so are links.
            glob: Only the files that match this pattern or one of these, written as in `.gitignore`.
            progress: Called as `progress("ingesting", done, total)`, in bytes.

        Returns:
            How many files were added, changed, removed and unchanged, and why others were skipped.

        Raises:
            NotFound: There is nothing at `path`. No row is deleted.
            InvalidInput: `path` cannot be read, or the collection does not search the field "text".
            ModelError: The model is needed, and is missing or has changed.

        Example:
            >>> import pathlib
            >>> _ = pathlib.Path("returns.md").write_text("Refunds take five days.")
            >>> notes = db.create_collection("notes", text="text")
            >>> notes.ingest("returns.md").added
            1
            >>> hit = notes.search(text="refund")[0]
            >>> hit.metadata["source"], hit.metadata["line"]
            ('returns.md', 1)
        """
        from pqdb.texts import ingesting

        return ingesting.Ingest(self, absolute(path), glob, inputs.callback(progress)).run()

    def embed(self, *, space: str | None = None, progress: Progress | None = None) -> int:
        """Embed the stored rows that have text and lack a vector, as they do after `add_space`.

        It commits as it goes, so a second call takes up where a stopped one left off.

        Args:
            space: The space to fill. By default, every space that has a model.
            progress: Called as `progress("embedding", done, total)`, in rows.

        Returns:
            How many vectors were stored.

        Raises:
            InvalidInput: The space has no model.
            ModelError: The model is missing or has changed.

        Example:
            >>> models = {"letters": lambda texts: [[text.count("g"), text.count("o")] for text in texts]}
            >>> with pqdb.open("shop.pqdb", models=models) as shop:
            ...     shop["items"].add_space("spelling", pqdb.Space(model="letters"))
            ...     shop["items"].embed(space="spelling")
            3
        """
        from pqdb.texts import filling

        return filling.embed(self, space, inputs.callback(progress))
