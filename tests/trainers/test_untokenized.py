"""`trainer: messages`, and reading such an output back as a source."""

import json
import os
import subprocess
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import packline
from packline import RecipeError
from packline.cli import main
from packline.model.example import Kind
from packline.sources.rules import RecordReader, Rules
from tests.conformance.chats import A1, A2, CHATS, Q1, REASONED, TOOLS, call, say
from tests.support import (
    ROOT,
    chat,
    messy_lines,
    printed_lines,
    python_of,
    random_chats,
    read_lines,
    run,
    version_bytes,
    write_lines,
    write_recipe,
)

NO_TOKENIZER = {"tokenizer": None, "pack": None, "chat": None}
# Prints all that a template could read of a record.
TELLS_ALL = (
    "{{ tools | tojson if tools }}{{ enable_thinking }}{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{{ m.name }}{{ m.tool_call_id }}{{ m.reasoning_content }}{{ m.content or '' }}"
    "{% for c in m.tool_calls or [] %}{{ c.id }}{{ c.function | tojson }}{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
ODD = [
    {"text": "Line\u2028one\r\n\x00two"},
    {"messages": [Q1, A1 | {"weight": 0}, Q1, A2]},
    {"prompt": [Q1, A1, Q1], "completion": "Only this"},
    {"instruction": "Do", "input": "this", "output": "Done", "history": [["Before", "Yes"]]},
    {"messages": [Q1, call(1), say("tool", {"degrees": 3.0, "sky": None}), A1], "tools": TOOLS},
    {"messages": [Q1, call(1), say("tool", "3"), A1], "tools": [{"name": "weather", "parameters": {}}]},
    {"messages": [Q1, A1], "chat_template_kwargs": {"enable_thinking": False}},
    {"prompt": [Q1, A1, Q1], "chosen": "Good", "rejected": "Bad"},
    {"chosen": [Q1, A1, Q1, A1], "rejected": [Q1, A1, Q1, A2]},
]


def usable_records(pairs):
    cases = sorted((ROOT / "tests" / "data" / "records").glob("*.jsonl"))
    records = [
        *CHATS.values(),
        *REASONED.values(),
        *ODD,
        *(each for path in cases for each in read_lines(path)),
    ]
    outcomes = (
        (each, RecordReader(Rules()).read(json.loads(json.dumps(each)))[0].result) for each in records
    )
    return [each for each, read in outcomes if hasattr(read, "kind") and (read.kind == Kind.PAIR) == pairs]


def records_of(result, split="train"):
    files = result.splits[split]["files"]
    read = read_lines if files[0].endswith(".jsonl") else lambda file: pq.read_table(file).to_pylist()
    return [record for file in files for record in read(file)]


def cleaned(folder, records=None, **changes):
    output = {"trainer": "messages", "path": "clean"} | changes.pop("output", {})
    return run(folder, records, **NO_TOKENIZER | changes, output=output)


def rows_by_split(result):
    rows = {name: records_of(result, name) for name in result.splits}
    return {name: sorted((row["input_ids"], row["labels"]) for row in own) for name, own in rows.items()}


@pytest.mark.parametrize("name", ["jsonl", "parquet"])
@pytest.mark.parametrize(("pairs", "train_on"), [(False, "assistant"), (False, "last"), (True, "assistant")])
def test_reading_the_output_back_gives_the_same_samples(tmp_path, name, pairs, train_on):
    records = usable_records(pairs)
    (tmp_path / "all.jinja").write_text(TELLS_ALL)
    settings = {"pack": {"length": 4096, "strategy": "none"}, "max_rejected": 0.2}
    direct = run(tmp_path, records, chat={"template": "all.jinja", "train_on": train_on}, **settings)
    cleaned(tmp_path, chat={"train_on": train_on}, output={"format": name}, max_rejected=0.2)

    again = run(tmp_path, sources=[{"path": "clean"}], chat={"template": "all.jinja"}, **settings)

    assert direct.records["kept"] > (4 if pairs else 40)
    assert rows_by_split(again) == rows_by_split(direct)


def test_records_are_in_openais_form_with_their_id_and_source(tmp_path):
    records = [
        {"id": 7, "instruction": "Why?", "output": "So.", "meta": {"customer": "acme"}},
        {"conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Yes"}]},
        {"messages": [Q1, call(1)], "tools": TOOLS},
    ]

    result = cleaned(
        tmp_path,
        records,
        sources=[{"path": "data", "name": "tickets"}],
        output={"keep": ["meta.customer"]},
        pack={"length": None, "shuffle": False},
    )

    first, second, third = records_of(result)
    assert first == chat("Why?", "So.", id=7, source="tickets") | {"meta.customer": "acme"}
    assert second == chat("Hi", "Yes", id=None, source="tickets") | {"meta.customer": None}
    assert (
        third["messages"][1]["tool_calls"][0]["function"]["arguments"] == '{"city": "Argument1", "days": 3}'
    )
    assert third["tools"] == TOOLS


def test_a_tokenizer_applies_the_length_limit(tmp_path):
    lines, reasons = messy_lines(40)

    with_limit = run(tmp_path, lines, output={"trainer": "messages"}, max_rejected=0.5)
    without = cleaned(tmp_path, max_rejected=0.5)

    assert {each["line"]: each["reason"] for each in read_lines(with_limit.rejects)} == reasons
    assert {each["line"]: each["reason"] for each in read_lines(without.rejects)} == {
        line: reason for line, reason in reasons.items() if reason != "too_long"
    }
    assert len(records_of(with_limit)) == 40 - len(reasons) < len(records_of(without))


def test_splits_and_duplicates_are_those_of_a_tokenized_run_and_stay_so_when_read_back(tmp_path, caplog):
    records = random_chats(40, most_words=4) * 2
    curate = {"dedup": "exact", "splits": {"validation": 0.2, "canary": 0.2}}
    pack = {"strategy": "none"}
    direct = rows_by_split(run(tmp_path, records, curate=curate, pack=pack))
    cleaned(tmp_path, curate=curate)

    def read_back(**source):
        return rows_by_split(run(tmp_path, sources=[{"path": "clean", **source}], pack=pack))

    assert list(direct) == ["train", "canary", "validation"]
    assert read_back() == direct
    assert read_back(split="train") == {"train": direct["train"]}
    assert read_back(split="canary") == {"canary": direct["canary"]}
    assert "by name" not in caplog.text
    with pytest.raises(RecipeError, match=r"holds the splits \['train', 'canary', 'validation'\]"):
        read_back(split="val")


def test_a_source_is_one_version_of_an_output(tmp_path):
    first = cleaned(tmp_path, [chat("Old", "one")])
    assert main(["tag", str(tmp_path / "clean"), "v1"]) == 0
    cleaned(tmp_path, [chat("New", "one")])

    def questions(path):
        result = cleaned(tmp_path, sources=[{"path": path}], output={"path": "again"})
        return [each["messages"][0]["content"] for each in records_of(result)]

    assert [questions(path) for path in ("clean", "clean@v1", first.output)] == [["New"], ["Old"], ["Old"]]
    with pytest.raises(RecipeError, match=r"sources\[0\].path: it covers several versions"):
        questions("clean/*/train-*.jsonl")
    with pytest.raises(RecipeError, match=r"sources\[0\].path: .* has no tag 'v2'"):
        questions("clean@v2")
    run(tmp_path, output={"path": "tokens"})
    with pytest.raises(RecipeError, match="tokens holds tokens, and a source holds text"):
        questions("tokens")


def test_a_kept_field_stays_out_of_the_samples_when_read_back(tmp_path):
    record = chat("Why?", "So.", system="Be rude.", context="A long passage that nobody was to see. " * 3)
    source = {"path": "data", "ignore": ["system", "context"]}
    first = cleaned(tmp_path, [record], sources=[source], output={"keep": ["system", "context"]})

    again = cleaned(tmp_path, sources=[{"path": "clean"}], output={"path": "again", "keep": ["system"]})

    assert records_of(first) == [record | {"id": None, "source": "sources[0]"}]
    assert records_of(again) == [chat("Why?", "So.", id=None, source="sources[0]", system="Be rude.")]


def test_prompts_keep_their_columns_when_read_back(tmp_path):
    calls = [Q1, call(1), say("tool", "3"), call(2), say("tool", "4")]
    calls[3]["tool_calls"][0]["function"]["arguments"] = {"other": 1}
    record = {"prompt": calls, "answer": "Ann", "story": "Ann went to the shop, and she bought some milk."}
    first = cleaned(tmp_path, [record], task="rl", output={"keep": ["story"], "format": "parquet"})

    again = cleaned(
        tmp_path,
        sources=[{"path": "clean", "name": "new"}],
        task="rl",
        output={"path": "again", "format": "parquet"},
    )

    assert records_of(again) == [records_of(first)[0] | {"source_name": "new"}]
    assert records_of(first)[0]["prompt"][3]["tool_calls"][0]["function"]["arguments"] == '{"other": 1}'


@pytest.mark.slow
def test_the_printed_lines_load_json_lines_unchanged(tmp_path):
    records = [chat("a?", "1.10", id="005"), chat([{"type": "text", "text": "hi"}], "true", id=7)]
    result = cleaned(tmp_path, records, output={"path": "odd [1]*"})
    script = f"{printed_lines(result)}\nprint(json.dumps(list(rows)))"

    loaded = subprocess.check_output(
        [python_of("transformers"), "-c", script], env=os.environ | {"HF_HOME": tmp_path}
    )

    assert json.loads(loaded) == records_of(result)


def test_sources_are_mixed_by_size_without_a_tokenizer(tmp_path):
    write_lines(tmp_path / "long.jsonl", [{"text": f"{n:03} " * 40} for n in range(100)])
    write_lines(tmp_path / "short.jsonl", [{"text": f"{n:03} " * 20} for n in range(100)])
    sources = [{"path": f"{name}.jsonl", "name": name} for name in ("long", "short")]

    result = cleaned(
        tmp_path, sources=sources, pack={"length": None, "mix": {"weights": {"long": 1, "short": 1}}}
    )

    sizes = {"long": 0, "short": 0}
    for record in records_of(result):
        sizes[record["source"]] += len(record["text"])
    assert sizes["long"] == pytest.approx(sizes["short"], rel=0.08)


@pytest.mark.parametrize("name", ["jsonl", "parquet"])
def test_the_commands_work_on_records(tmp_path, capsys, name):
    old = cleaned(tmp_path, [chat("Why?", "So."), chat("Gone", "now")], output={"format": name})
    new = cleaned(tmp_path, [chat("Why?", "So.")], output={"format": name})
    output = str(tmp_path / "clean")

    for command in (["verify", output], ["inspect", output], ["inspect", str(tmp_path / "recipe.yaml")]):
        assert main(command) == 0
    assert capsys.readouterr().out.count("Why?") == 2
    assert main(["diff", old.output, new.output]) == 0
    assert "1 removed" in capsys.readouterr().out
    assert "Why?" in Path(new.report).read_text()
    with pytest.raises(packline.PacklineError, match="untokenized"):
        packline.Reader(output, batch_size=1)
    file = Path(new.splits["train"]["files"][0])
    file.write_bytes(file.read_bytes()[:-9] + b"x" + file.read_bytes()[-8:])
    assert main(["verify", output]) == 1


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"output": {"trainer": "messages", "format": "mds"}}, "can't use mds files.*parquet or jsonl"),
        ({"output": {"format": "jsonl"}}, "the generic trainer can't use jsonl"),
        ({"output": {"trainer": "llamafactory", "format": "parquet"}}, "or set it to dataset_dict"),
        ({"output": {"trainer": "verl", "format": "mds"}, "task": "rl"}, "with task: rl, can't use mds"),
        ({"output": {"trainer": "trl", "format": "olmo"}}, "can't use olmo files"),
        ({"output": {"trainer": "axolotl"}, "task": "kto"}, "can't do task: kto. .* trl, llamafactory"),
        ({"output": {"trainer": "messages"}, "tokenizer": None}, "length counts tokens"),
        ({"output": {"trainer": "messages"}, "pack": {"overflow": "truncate"}}, "whole or not at all"),
        ({"output": {"trainer": "messages"}, "pack": {"multiple": 8}}, "Remove pack.multiple"),
        ({"pack": {"multiple": 7}}, "length must be a multiple of 7"),
        ({"tokenizer": None}, "tokenizer"),
    ],
)
def test_settings_that_cannot_work_together_are_refused(tmp_path, changes, problem):
    with pytest.raises(RecipeError, match=problem):
        packline.Recipe.load(write_recipe(tmp_path, **changes))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["jsonl", "parquet"])
def test_spark_writes_the_same_records(tmp_path, spark, name):
    records = [each | {"mixed": [1, "a", {"b": 2}][each["id"] // 20]} for each in random_chats(60)]
    output = {"format": name, "keep": ["mixed"], "max_shard_size": "70KB"}
    settings = {"shards": {"source_size": 3000, "group_tokens": 500}, "curate": {"splits": {"test": 0.2}}}

    local = cleaned(tmp_path / "a", records, output=output, **settings)
    on_spark = cleaned(tmp_path / "b", records, output=output, engine={"kind": "spark"}, **settings)

    assert version_bytes(on_spark) == version_bytes(local)
