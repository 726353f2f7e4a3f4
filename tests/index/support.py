from pqdb.indexes.ivfpq.view import IndexView


def on_index(collection, work):
    """`work(txn, index)` on the vector index of the default space."""
    return collection._read(lambda local: work(local.txn, IndexView(local.space("default"))))
