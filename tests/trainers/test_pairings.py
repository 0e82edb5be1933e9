"""Each trainer in each format, through a whole run."""

import json
import random
from pathlib import Path

import pytest

from packline import Recipe, RecipeError
from packline.cli import main
from tests.support import TOKEN_FORMATS, YIZHAO, built, chat, read_lines, run, write_lines, write_recipe
from tests.trainers.outputs import RECORDS, STOP, build, expected_rows, our_rows, samples_of, texts

pytestmark = pytest.mark.slow

# These pack rows in any format. The tests in real/ cover the other trainers.
WITH_MASKS = ["generic", "trl", "mindformers", "yizhao", "megatron_bridge"]
IN_ORDER = {"strategy": "in_order"}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Shared, so that the records are tokenized once."""
    return str(tmp_path_factory.mktemp("store"))


@pytest.mark.parametrize("name", [name for name in TOKEN_FORMATS if name != "megatron"])
def test_every_trainer_gets_its_columns_in(tmp_path, store, name):
    cases = [*((each, "chats") for each in WITH_MASKS), ("megatron", "texts"), ("trl", "pairs")]
    for trainer, kind in cases:
        result = build(
            tmp_path, kind, {"trainer": trainer, "format": name, "max_shard_size": "40KB"}, store=store
        )

        assert our_rows(result) == expected_rows(result, kind, trainer), trainer


@pytest.mark.parametrize("trainer", WITH_MASKS)
def test_texts_are_cut_between_rows_without_losing_a_token(tmp_path, store, trainer):
    for strategy, length in [("concat", 2), ("concat", 61), ("in_order", 100)]:
        pack = {"strategy": strategy, "length": length}

        result = build(
            tmp_path, "texts", {"trainer": trainer, "max_shard_size": "9MB"}, pack=pack, store=store
        )

        assert our_rows(result) == expected_rows(result, "texts", trainer, length)


@pytest.mark.parametrize(
    ("trainer", "suffix"),
    [
        *[("generic", ".parquet"), ("trl", ".parquet"), ("megatron_bridge", ".parquet")],
        *[("mindformers", ".mindrecord"), ("yizhao", ".mindrecord"), ("megatron", ".bin")],
    ],
)
def test_each_trainer_has_a_default_format(tmp_path, trainer, suffix):
    result = run(tmp_path, [{"text": "so"}], output={"trainer": trainer})

    assert [Path(file).suffix for file in result.splits["train"]["files"]] == [suffix]


@pytest.mark.parametrize(("trainer", "extra"), [("trl", 0), ("mindformers", 1), ("megatron_bridge", 1)])
def test_a_sample_that_just_fits_is_kept_and_one_token_more_is_not(tmp_path, trainer, extra):
    length = len(samples_of(RECORDS["chats"][0])[0].ids) - extra

    for shorter, lines in [(0, []), (1, [1])]:
        pack = {"length": length - shorter}
        result = build(tmp_path, "chats", {"trainer": trainer}, pack=pack, max_rejected=1)

        assert [each["line"] for each in read_lines(result.rejects) if each["line"] == 1] == lines


def test_unpacked_trl_rows_are_plain_samples(tmp_path):
    result = build(tmp_path, "chats", {"trainer": "trl"}, pack={"strategy": "none"})

    expected = expected_rows(result, "chats", "trl")
    assert our_rows(result) == [{name: row[name] for name in ("input_ids", "labels")} for row in expected]


def test_a_mindformers_row_of_very_many_samples_lists_every_end(tmp_path):
    result = run(tmp_path, [{"text": "so"}] * 300, pack={"length": 2048}, output={"trainer": "mindformers"})

    [row] = our_rows(result)
    step = result.splits["train"]["tokens"] // 300
    assert row["actual_seq_len"] == [*range(step, 301 * step, step)] + [2048] * 84


@pytest.mark.parametrize("name", TOKEN_FORMATS)
def test_files_keep_within_the_size_whatever_the_documents_lengths(tmp_path, name):
    rng = random.Random(name)
    records = [{"text": "so " * rng.choice([1, 1, 30, 900, 4000])} for _ in range(150)]
    output = {"trainer": "megatron", "format": name, "max_shard_size": 150_000}

    result = run(tmp_path, records, output=output, shards={"group_tokens": rng.choice([5000, 10**6])})

    sizes = [path.stat().st_size for path in Path(result.output).rglob("train-*")]
    assert len(result.splits["train"]["files"]) in range(2, 60)
    assert max(sizes) <= 150_000


def test_a_row_too_large_for_any_file_gets_its_own_and_a_warning(tmp_path, caplog):
    records = [{"text": "so"}, {"text": "so " * 3000}, {"text": "so"}]

    result = run(tmp_path, records, output={"trainer": "megatron", "max_shard_size": "1KB"})

    assert len(result.splits["train"]["files"]) == 3
    assert "00001-of-00003.bin takes" in caplog.text


@pytest.mark.parametrize(
    ("kind", "output", "said"),
    [
        ("chats", {"trainer": "megatron"}, "megatron trainer .* loss mask .* megatron_bridge"),
        ("chats", {"trainer": "megatron", "format": "mds"}, "megatron trainer .* loss mask"),
        (
            "chats",
            {"trainer": "trl", "format": "megatron"},
            "megatron format .* boundaries .* Remove output.format",
        ),
        ("pairs", {"format": "megatron"}, "megatron format .* loss mask"),
        *(
            (
                "pairs",
                {"trainer": trainer},
                "would learn its rejected reply. Set output.trainer to generic, trl",
            )
            for trainer in ("yizhao", "mindformers", "megatron", "megatron_bridge")
        ),
    ],
)
def test_a_pairing_that_would_lose_the_mask_is_refused(tmp_path, capsys, kind, output, said):
    with pytest.raises(RecipeError, match=f"chats.jsonl, line 1: .*{said}") as refusal:
        build(tmp_path, kind, output)

    assert not list(tmp_path.glob(".packline/tokenize"))
    assert main(["inspect", str(tmp_path / "recipe.yaml")]) == 2
    assert str(refusal.value) in capsys.readouterr().err


def test_one_chat_among_texts_is_enough_to_refuse(tmp_path):
    with pytest.raises(RecipeError, match="line 4: this is a chat"):
        run(tmp_path, [*texts(3), chat("Q", "A")], output={"trainer": "megatron"})


@pytest.mark.parametrize("trainer", ["generic", "yizhao"])
def test_plain_text_in_megatrons_format_is_rows_of_tokens_without_padding(tmp_path, trainer, caplog):
    result = build(tmp_path, "texts", {"trainer": trainer, "format": "megatron"}, pack=IN_ORDER)

    assert our_rows(result) == expected_rows(result, "texts", "tokens")
    assert "For whole documents, set output.trainer to megatron" in caplog.text


def test_a_tokenizers_untrained_prefix_is_stored_with_each_document(tmp_path):
    tokenizer = {"path": str(YIZHAO / "tokenizer.model"), "preset": "yizhao"}

    result = run(
        tmp_path, texts(2), tokenizer=tokenizer, chat={"template": None}, output={"trainer": "megatron"}
    )

    one, other = (row["input_ids"] for row in our_rows(result))
    assert one[:2] == other[:2]


def test_a_compression_that_the_format_lacks_is_refused(tmp_path):
    with pytest.raises(RecipeError, match=r"line \d+: output: .* parquet .* set format to tfrecord"):
        Recipe.load(write_recipe(tmp_path, output={"compression": "gzip"}))


class TestMegatron:
    def test_it_alone_needs_no_length(self, tmp_path):
        with pytest.raises(RecipeError, match=r"pack\.length is missing"):
            build(tmp_path, "texts", {"trainer": "trl"}, pack=None)

        result = build(tmp_path, "texts", {"trainer": "megatron"}, pack=None)

        assert [row["input_ids"] for row in our_rows(result)] == [
            [*record["text"].encode(), STOP] for record in RECORDS["texts"]
        ]

    def test_a_length_and_strategy_change_nothing_and_get_a_warning(self, tmp_path, caplog):
        first = build(tmp_path, "texts", {"trainer": "megatron"}, pack={"length": None, "shuffle": False})
        assert "play no part" not in caplog.text

        pack = {"length": 8, "strategy": "concat", "overflow": "truncate"}
        second = build(tmp_path, "texts", {"trainer": "megatron"}, pack=pack)

        assert (second.fingerprint, built(second)) == (first.fingerprint, {})
        assert "play no part" in caplog.text

    @pytest.mark.parametrize("shuffle", [False, True])
    def test_each_source_has_its_own_files_and_weight(self, tmp_path, shuffle):
        write_lines(tmp_path / "books.jsonl", [{"text": f"BOOK {n}" * 50} for n in range(20)])
        write_lines(tmp_path / "unwanted.jsonl", [{"text": "so"}])
        sources = [
            {"path": "data"},
            {"path": "unwanted.jsonl", "repeat": 0},
            {"path": "books.jsonl", "name": "old books/../茶"},
        ]

        result = build(tmp_path, "texts", {"trainer": "megatron"}, sources=sources, pack={"shuffle": shuffle})

        files = json.loads(Path(result.manifest).read_text())["splits"]["train"]["files"]
        names = [file["file"]["name"] for file in files for _ in range(file["tally"]["rows"])]
        found = [
            (name.split("-")[1], bytes(row["input_ids"][:-1]).decode())
            for name, row in zip(names, our_rows(result), strict=True)
        ]
        expected = [("source0", record["text"]) for record in RECORDS["texts"]]
        expected += [("source2_old_books", f"BOOK {n}" * 50) for n in range(20)]
        assert sorted(found) == sorted(expected)
        assert (found != expected) == shuffle
        assert Path(result.output, "blend-train.txt").read_text().splitlines() == [
            f"{file['tally']['tokens'] / result.splits['train']['tokens']} {file['file']['name'][:-4]}"
            for file in files
        ]

    @pytest.mark.parametrize(
        "changes", [{"shards": {"group_tokens": 200}}, {"shards": {"group_tokens": 999}}]
    )
    def test_the_last_few_documents_get_no_file_of_their_own(self, tmp_path, monkeypatch, changes):
        monkeypatch.setitem(RECORDS, "own", [{"text": "a"}] * 201)  # 28 bytes each, with the index

        result = build(tmp_path, "own", {"trainer": "megatron", "max_shard_size": 5650}, **changes)

        files = json.loads(Path(result.manifest).read_text())["splits"]["train"]["files"]
        assert sorted(file["tally"]["rows"] for file in files) == [100, 101]

    def test_the_same_files_in_other_sources_are_another_version(self, tmp_path):
        for name in "ab":
            write_lines(tmp_path / "data" / f"{name}.jsonl", [{"text": name}])
        output = {"trainer": "megatron"}

        together = run(tmp_path, output=output)
        apart = run(tmp_path, output=output, sources=[{"path": "data/a.jsonl"}, {"path": "data/b.jsonl"}])

        assert [len(each.splits["train"]["files"]) for each in (together, apart)] == [1, 2]
        assert together.fingerprint != apart.fingerprint


class TestTrlPairs:
    def run(self, folder, records, monkeypatch, **changes):
        monkeypatch.setitem(RECORDS, "own", records)
        return build(folder, "own", {"trainer": "trl"}, max_rejected=1, **changes)

    def test_the_length_bounds_the_prompt_and_the_longer_reply(self, tmp_path, monkeypatch):
        records = [{"prompt": "Q", "chosen": "a" * 10, "rejected": "b" * n} for n in (10, 11)]
        prompt = len(b"<user\nQ>\n<assistant\n")

        result = self.run(tmp_path, records, monkeypatch, pack={"length": prompt + 11})

        [row], [reject] = our_rows(result), read_lines(result.rejects)
        assert [len(row[name]) for name in row if name != "margin"] == [prompt, 11, 11]
        assert (reject["line"], reject["reason"]) == (2, "too_long")
        assert f"longer reply, has {prompt + 12} tokens" in reject["message"]

    def test_truncating_cuts_only_the_reply_that_is_too_long(self, tmp_path, monkeypatch):
        records = [{"prompt": "Q", "chosen": "a" * 90, "rejected": "b"}]

        result = self.run(tmp_path, records, monkeypatch, pack={"length": 24, "overflow": "truncate"})

        [row] = our_rows(result)
        assert (len(row["prompt_ids"]), row["chosen_ids"], row["rejected_ids"]) == (20, [97] * 4, [98, STOP])
        assert result.records["truncated"] == 1

    def test_earlier_turns_are_prompt_but_a_turn_between_replies_is_rejected(self, tmp_path, monkeypatch):
        def pair(chosen, rejected):
            return {"chosen": chat(*chosen)["messages"], "rejected": chat(*rejected)["messages"]}

        records = [pair("QAqy", "QAqn"), pair("QAqy", "QB")]

        for train_on in ("assistant", "last"):
            result = self.run(tmp_path, records, monkeypatch, chat={"train_on": train_on})

            [row], [reject] = our_rows(result), read_lines(result.rejects)
            assert (row["chosen_ids"], row["rejected_ids"]) == ([ord("y"), STOP], [ord("n"), STOP])
            assert (reject["line"], reject["reason"]) == (2, "bad_pair")
            assert "set output.trainer to generic" in reject["message"]
