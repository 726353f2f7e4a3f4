"""Each engine indexes passages with English stems into a folder, and searches for any of a query's words.

All keep the text and the positions of its words, but for bm25s and PISA, which keep neither.
"""

import sqlite3
from pathlib import Path

import numpy as np

import pqdb
from pqdb.indexes.text.stop_words import STOP_WORDS

K = 10
_STOP_WORDS = {word.decode() for word in STOP_WORDS["english"]}


class Ours:
    def build(self, folder: Path, texts: list[str], vectors: np.ndarray | None = None) -> None:
        with pqdb.open(folder) as db:
            shape = {} if vectors is None else {"dim": vectors.shape[1], "metric": "cosine"}
            rows = db.create_collection("passages", text="text", **shape)
            rows.insert(np.arange(len(texts)), vectors, [{"text": text} for text in texts])

    def open(self, folder: Path) -> None:
        self.db = pqdb.open(folder)
        self.rows = self.db["passages"]

    def search(self, text: str):
        return self.rows.search(text=text, k=K).ids

    def hybrid(self, vector: np.ndarray, text: str):
        return self.rows.search(vector, text=text, k=K).ids


class Tantivy:
    def build(self, folder: Path, texts: list[str], stored: bool = True) -> None:
        import tantivy

        schema = (
            tantivy.SchemaBuilder().add_text_field("text", stored=stored, tokenizer_name="en_stem").build()
        )
        writer = tantivy.Index(schema, path=str(folder)).writer(1 << 30, 1)
        for text in texts:
            writer.add_document(tantivy.Document(text=text))
        writer.commit()
        writer.wait_merging_threads()

    def open(self, folder: Path) -> None:
        import tantivy

        self.index = tantivy.Index.open(str(folder))
        self.searcher = self.index.searcher()

    def search(self, text: str):
        query = self.index.parse_query(" ".join(content_words(text)), ["text"])
        return self.searcher.search(query, K, count=False).hits


class Bm25s:
    def build(self, folder: Path, texts: list[str]) -> None:
        import bm25s
        import Stemmer

        model = bm25s.BM25(k1=1.2, b=0.75)
        words = bm25s.tokenize(texts, stopwords="en", stemmer=Stemmer.Stemmer("english"), show_progress=False)
        model.index(words, show_progress=False)
        model.save(folder, show_progress=False)

    def open(self, folder: Path) -> None:
        import bm25s
        import Stemmer

        self.model, self.stemmer = bm25s.BM25.load(folder, backend="numba"), Stemmer.Stemmer("english")

    def search(self, text: str):
        return self.search_many([text])

    def search_many(self, texts: list[str]):
        words = [self.stemmer.stemWords(content_words(text)) for text in texts]
        return self.model.retrieve(words, k=K, n_threads=1, show_progress=False)


class Pisa:
    """Called with all queries at once: a call for each would time pandas."""

    def build(self, folder: Path, texts: list[str]) -> None:
        from pyterrier_pisa import PisaIndex

        index = PisaIndex(str(folder), text_field="text", stemmer="porter2", threads=1, overwrite=True)
        index.index({"docno": str(number), "text": text} for number, text in enumerate(texts))
        self.open(folder)  # which compresses the index

    def open(self, folder: Path) -> None:
        from pyterrier_pisa import PisaIndex

        index = PisaIndex(str(folder), stops="none", threads=1)
        self.model = index.bm25(k1=1.2, b=0.75, num_results=K, query_algorithm="maxscore", threads=1)

    def search_many(self, texts: list[str]):
        import pandas

        words = [" ".join(content_words(text)) for text in texts]
        return self.model(pandas.DataFrame({"qid": map(str, range(len(texts))), "query": words}))


class Fts5:
    def build(self, folder: Path, texts: list[str]) -> None:
        self.open(folder)
        with self.db:
            self.db.execute("create virtual table passages using fts5(text, tokenize='porter unicode61')")
            self.db.executemany("insert into passages values (?)", zip(texts))

    def open(self, folder: Path) -> None:
        self.db = sqlite3.connect(folder / "passages.db")

    def search(self, text: str):
        match = " OR ".join(f'"{word}"' for word in content_words(text))
        return self.db.execute("select rowid from passages(?) order by rank limit ?", (match, K)).fetchall()

    def count(self, match: str):
        return self.db.execute("select count(*) from passages(?)", (match,)).fetchone()


class Lance:
    def build(self, folder: Path, texts: list[str], vectors: np.ndarray | None = None) -> None:
        import lancedb
        import pyarrow as pa

        columns = {"id": np.arange(len(texts)), "text": texts}
        if vectors is not None:
            columns["vector"] = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
        table = lancedb.connect(folder).create_table("passages", pa.table(columns))
        table.create_fts_index("text", with_position=True)
        if vectors is not None:
            table.create_index(metric="cosine", index_type="IVF_SQ", num_partitions=512)

    def open(self, folder: Path) -> None:
        import lancedb

        self.table = lancedb.connect(folder).open_table("passages")

    def search(self, text: str):
        return (
            self.table.search(" ".join(content_words(text)), query_type="fts")
            .select(["id"])
            .limit(K)
            .to_arrow()
        )

    def hybrid(self, vector: np.ndarray, text: str):
        query = self.table.search(query_type="hybrid").vector(vector).text(" ".join(content_words(text)))
        return query.distance_type("cosine").select(["id"]).limit(K).to_arrow()


def content_words(text: str) -> list[str]:
    """Every engine is asked for the same words: those that pqdb does not drop."""
    words = text.split()
    return [word for word in words if word not in _STOP_WORDS] or words


ENGINES = {"pqdb": Ours, "tantivy": Tantivy, "bm25s": Bm25s, "PISA": Pisa, "FTS5": Fts5, "LanceDB": Lance}
