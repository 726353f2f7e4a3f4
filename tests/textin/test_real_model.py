import json
import os
import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import tokenizers
from click.testing import CliRunner
from mcp import Client, StdioServerParameters

import pqdb
from examples import texts
from pqdb.cli import main
from tests.textin.conftest import MINILM, write

NOTES = {
    "shop/returns.md": "# Opening hours\n\nNine to five.\n\n# Refunds\n\nWe repay returned goods.\n",
    "pets.txt": "Cats purr \x1b[2J when content.",
    ".env": "KEY=1",
}
QUESTION = "how do I get my money back?"


def tokenizer_of(folder):
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def token_vectors(folder, text):
    ids = np.array([tokenizer_of(folder).encode(text).ids])
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    return onnxruntime.InferenceSession(folder / "onnx/model.onnx").run(None, feed)[0][0]


def pqdb_command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


def test_a_hub_model_reads_all_of_a_long_text_and_passages_fit_it(db, minilm, folder):
    rows = db.create_collection("rows", model=MINILM)
    long = "The committee met on Tuesday. " * 60
    rows.insert(
        range(3), None, [{"text": text} for text in ("Cats purr.", long, long + "Volcanoes erupt lava.")]
    )
    mean = token_vectors(minilm, "Cats purr.").mean(axis=0)
    np.testing.assert_allclose(rows.get(0).vector, mean / np.linalg.norm(mean), atol=1e-5)
    scores = {hit.id: hit.score for hit in rows.search("volcano")}
    assert scores[2] > scores[1] + 0.02
    write(folder, {"a.txt": long + "\n\n" + "x1y2-z3;" * 60})
    rows.ingest(folder)
    lengths = [
        len(tokenizer_of(minilm).encode(row.metadata["text"])) for row in rows.scan(where={"source": "a.txt"})
    ]
    assert 200 < max(lengths) <= 256  # the original's limit; the copy's own files say 512


def test_a_folders_pooling_and_prompts_and_what_becomes_of_it(db, minilm, tmp_path):
    own = tmp_path / "model"
    steps = [("Transformer", ""), ("Pooling", "pool")]
    settings = {
        "modules.json": [
            {"type": f"sentence_transformers.models.{kind}", "path": path} for kind, path in steps
        ],
        "pool/config.json": {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False},
        "config_sentence_transformers.json": {"prompts": {"query": "ask: ", "document": "tell: "}},
    }
    write(own, {name: json.dumps(content) for name, content in settings.items()})
    shutil.copy(minilm / "onnx/model.onnx", own)
    tokenizer = json.loads((minilm / "tokenizer.json").read_bytes())
    write(own, {"tokenizer.json": json.dumps(tokenizer)})
    rows = db.create_collection("rows", model=own, metric="dot")
    rows.insert(1, None, {"text": "cats"})
    expected = token_vectors(minilm, "tell: cats")[0] @ token_vectors(minilm, "ask: pets")[0]
    assert rows.search("pets")[0].score == pytest.approx(expected, rel=1e-4)

    moved = own.rename(tmp_path / "moved")
    with pqdb.open(db.path) as again, pytest.raises(pqdb.ModelError, match="is missing"):
        again["rows"].search("pets")
    with pqdb.open(db.path, models={str(own): moved}) as again:
        assert again["rows"].search("pets").ids == [1]
    tokenizer["normalizer"]["lowercase"] = False
    for content, message in ((json.dumps(tokenizer), "has changed"), ("{", "cannot be loaded")):
        write(moved, {"tokenizer.json": content})
        with (
            pqdb.open(db.path, models={str(own): moved}) as again,
            pytest.raises(pqdb.ModelError, match=message),
        ):
            again["rows"].search("pets")


def test_embedding_while_reading_gives_each_file_its_vector(db, minilm, folder, monkeypatch):
    monkeypatch.setattr("pqdb.texts.ingesting._ROWS_A_COMMIT", 1)
    words = ["cats", "volcano", "refund", "violin"]
    write(folder, {f"{word}.txt": word for word in words})
    rows = db.create_collection("rows", model=minilm)
    assert rows.ingest(folder).added == 4
    for word, (hit,) in zip(words, rows.search_many(words, 1), strict=True):
        assert hit.metadata["text"] == word and hit.score == pytest.approx(1, abs=1e-4)


def test_a_failed_download_is_explained(db, monkeypatch):
    def offline(*_, **__):
        raise OSError("no route")

    monkeypatch.setattr("huggingface_hub.snapshot_download", offline)
    with pytest.raises(pqdb.ModelError, match=r"cannot be downloaded from Hugging Face \(no route\)"):
        db.create_collection("rows", model=MINILM)


def test_the_commands(minilm, folder, tmp_path):
    write(folder, NOTES)
    place = tmp_path / "notes.pqdb", "notes"
    assert pqdb_command("ingest", *place, folder).exit_code == 2
    assert pqdb_command("ingest", *place, folder / "no", "--model", MINILM).exit_code == 1
    assert not place[0].exists()
    done = pqdb_command("ingest", *place, folder, "--model", MINILM)
    assert "2 files added" in done.stdout and "skipped .env: hidden" in done.stderr
    assert json.loads(pqdb_command("ingest", *place, folder, "--json").stdout)["unchanged"] == 2
    assert "exists with the model" in pqdb_command("ingest", *place, folder, "--model", "another").stderr
    shown = pqdb_command("search", *place, "--ask", QUESTION).stdout
    assert shown.split("\n")[0].endswith("shop/returns.md:5  Refunds") and "\x1b" not in shown
    found = pqdb_command("search", *place, "--ask", QUESTION, "--context", 1, "--json").stdout
    assert json.loads(found)[0]["context"] == NOTES["shop/returns.md"].strip()
    assert pqdb_command("add-space", *place, "next", "--model", MINILM).exit_code == 0
    assert "embedded 3 rows" in pqdb_command("embed", *place).stdout


def test_an_import_is_embedded(minilm, tmp_path):
    write(tmp_path, {"rows.csv": "id,title\n1,Refund policy\n2,Cats\n"})
    place = tmp_path / "rows.pqdb", "rows"
    assert pqdb_command("create", *place, "--model", MINILM, "--text-field", "title").exit_code == 0
    done = pqdb_command("import", *place, tmp_path / "rows.csv")
    assert done.exit_code == 0, done.output
    assert json.loads(pqdb_command("search", *place, "--ask", "kitten", "--json").stdout)[0]["id"] == 2


def test_the_example(minilm, folder, tmp_path, capsys):
    write(folder, NOTES)
    texts.main([str(folder), QUESTION, "--db", str(tmp_path / "db")])
    assert capsys.readouterr().out.split("\n")[1].endswith("shop/returns.md:5")


@pytest.mark.parametrize("writes", [False, True])
async def test_mcp_over_stdio(db, minilm, folder, writes):
    write(folder, NOTES)
    db.create_collection("notes", text="text", model=minilm).ingest(folder)
    arguments = ["-m", "pqdb", "mcp", str(db.path), *(["--allow-writes"] if writes else [])]
    async with Client(
        StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
    ) as client:

        async def call(tool, **given):
            return await client.call_tool(tool, {"collection": "notes", **given})

        tools = {tool.name for tool in (await client.list_tools()).tools}
        assert tools == {"list_collections", "search", "get", *(["upsert", "delete"] if writes else [])}
        assert (await client.call_tool("list_collections")).structured_content["collections"][0]["rows"] == 3
        hit = (await call("search", query=QUESTION, context=1)).structured_content["hits"][0]
        assert hit["metadata"].keys() == {"text", "source", "line", "heading"} and "Nine" in hit["context"]
        rows = (await call("get", ids=[hit["id"], 7])).structured_content["rows"]
        assert rows[0]["metadata"]["line"] == 5 and rows[1] is None
        refused = await call("search", query="x", collection="nothing")
        assert refused.is_error and "nothing" in refused.content[0].text
        assert (await call("upsert", ids=[7], metadata=[{"text": "Owls hoot."}])).is_error != writes
    assert (7 in db["notes"]) == writes


def test_importing_pqdb_imports_none_of_this():
    code = "import sys, pqdb; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pqdb.texts", "onnxruntime", "huggingface_hub"} & set(modules)
