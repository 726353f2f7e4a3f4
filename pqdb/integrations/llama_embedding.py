"""A collection's model as a LlamaIndex embedding."""

from typing import Any

from llama_index.core.base.embeddings.base import BaseEmbedding
from llama_index.core.bridge.pydantic import PrivateAttr

from pqdb.integrations.deferred import DeferredCollection

_TEXTS_A_CALL = 128


class CollectionEmbedding(BaseEmbedding):
    _rows: DeferredCollection = PrivateAttr()

    def __init__(self, rows: DeferredCollection, **options: Any) -> None:
        super().__init__(model_name=rows.model().name, embed_batch_size=_TEXTS_A_CALL, **options)
        self._rows = rows

    def _get_query_embedding(self, query: str) -> list[float]:
        return self._rows.encoder().questions([query])[0].tolist()

    def _get_text_embeddings(self, texts: list[str]) -> list[list[float]]:
        return self._rows.encoder().documents(texts).tolist()

    def _get_text_embedding(self, text: str) -> list[float]:
        return self._get_text_embeddings([text])[0]

    async def _aget_query_embedding(self, query: str) -> list[float]:
        return await self._rows.runner.read(self._get_query_embedding, query)

    async def _aget_text_embeddings(self, texts: list[str]) -> list[list[float]]:
        return await self._rows.runner.read(self._get_text_embeddings, texts)

    async def _aget_text_embedding(self, text: str) -> list[float]:
        return await self._rows.runner.read(self._get_text_embedding, text)
