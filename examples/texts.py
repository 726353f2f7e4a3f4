"""Answer a question from a folder of notes. See docs/guide/semantic-search.md.

pip install 'pqdb[text]'
python examples/texts.py ~/notes "how do I get my money back?"
"""

import argparse
import textwrap

import pqdb


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("question")
    parser.add_argument("--db", default="texts.pqdb")
    parser.add_argument("--model", default="Xenova/all-MiniLM-L6-v2")
    args = parser.parse_args(arguments)
    try:
        with pqdb.open(args.db) as db:
            notes = db.create_collection("notes", text="text", model=args.model, exist_ok=True)
            for path, reason in notes.ingest(args.folder).skipped.items():
                print(f"skipped {path}: {reason}")
            hits = notes.search(args.question, k=5, group_by="source")
    except pqdb.Error as error:
        raise SystemExit(f"error: {error}") from None
    for hit in hits:
        print(f"{hit.score:.2f}  {hit.metadata['source']}:{hit.metadata['line']}")
        print(textwrap.indent(hit.metadata["text"], " " * 6))


if __name__ == "__main__":
    main()
