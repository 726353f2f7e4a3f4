"""The database's calls for asyncio and trio. Start with `await pqdb.open_async(path)`."""

from pqdb.aio.collection import AsyncCollection
from pqdb.aio.database import AsyncDatabase, open_async

__all__ = ["AsyncCollection", "AsyncDatabase", "open_async"]
