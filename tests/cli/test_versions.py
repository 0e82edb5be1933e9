"""`packline versions`, `tag` and `diff`, and OUTPUT@NAME."""

import json
import random
import shutil
from collections import Counter
from importlib.metadata import version

import pyarrow as pa
import pytest

import packline
from packline.cli import main
from tests.support import SMALL, built, chat, origins, random_chats, run, write_lines


@pytest.fixture
def two(tmp_path):
    return tmp_path / "out", *(run(tmp_path, [chat("Q", reply)]).fingerprint for reply in ("Old", "New"))


def test_version_prints_the_release(capsys):
    with pytest.raises(SystemExit) as ended:
        main(["--version"])

    assert (ended.value.code, capsys.readouterr().out) == (0, f"packline {version('packline')}\n")


def test_no_publish_leaves_latest_and_versions_lists_the_newest_first(two, command):
    out, old, new = two
    trial = command("run", out.parent / "recipe.yaml", "--set", "pack.length=64", "--no-publish", "--json")
    command("tag", out, "v1", old)

    listed = command("versions", out, "--json")

    assert [(each["fingerprint"], each["tags"], each["length"]) for each in listed] == [
        (trial["fingerprint"], [], 64),
        (new, ["latest"], 256),
        (old, ["v1"], 256),
    ]
    assert [line.split()[0] for line in command("versions", out).splitlines()[2:]] == [new, old]


def test_a_name_works_wherever_an_output_is_taken(two, command):
    out, old, new = two
    command("tag", out, "v1", old[:6])
    named = f"{out}@v1"

    assert command("path", named) == command("path", f"{out}/@{old}") == f"{out / old}\n"
    assert command("path", f"{out}@latest") == f"{out / new}\n"
    assert command("verify", named).startswith(f"{out / old} is intact")
    assert "Old" in command("inspect", named)
    assert "keeps 2 versions" in command("gc", named)
    assert len(command("versions", named, "--json")) == 2
    assert packline.Reader(named, batch_size=1).state_dict()["fingerprint"] == old
    assert packline.Collator(named)
    assert command("tag", named, "again") == f"again names {old}.\n"


def test_latest_is_a_name_too_and_a_tag_can_move_and_go(two, command):
    out, old, new = two
    command("tag", out, "best")

    assert command("tag", out, "latest", out / old) == f"latest names {old}. It named {new} before.\n"
    assert command("path", out) == f"{out / old}\n"
    assert command("tag", out, "latest", "best") == f"latest names {new}. It named {old} before.\n"
    assert command("tag", out, "best", old) == f"best names {old}. It named {new} before.\n"
    command("tag", out, "best", "--delete")
    assert "has no tag 'best'" in command("path", f"{out}@best", status=2)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        *(
            (["--", name], "can't be a tag")
            for name in ("a/b", "a@b", "..", "-x", "", "a\nb", "a" * 101, "0" * 16)
        ),
        (["v1", "nothing"], "no one version of that name"),
        (["v1", ""], "no one version of that name"),
        (["latest", "--delete"], "can't be deleted"),
        (["v1", "--delete"], "has no tag"),
    ],
)
def test_a_bad_tag_is_refused_and_changes_nothing(tmp_path, command, arguments, said):
    run(tmp_path, [chat("Q", "A")])

    assert said in command("tag", tmp_path / "out", *arguments, status=2)
    assert command("versions", tmp_path / "out", "--json")[0]["tags"] == ["latest"]


def test_a_tag_cannot_hide_a_version_or_pass_for_latest(two, command):
    out, old, _ = two

    assert f"latest {old[:4]}" in command("tag", out, old[:4], status=2)
    assert "write latest" in command("tag", out, "Latest", old, status=2)


def test_a_damaged_latest_stops_gc_and_can_be_set_again(two, command):
    out, old, _ = two
    (out / "latest.json").write_text("")

    for arguments in (["path", out], ["gc", out, "--keep", 1]):
        assert "latest.json is damaged" in command(*arguments, status=1)
    assert len(command("versions", out, "--json")) == 2

    command("tag", out, "latest", old)
    assert command("path", out) == f"{out / old}\n"
    with pytest.raises(packline.RecipeError, match="belongs to the recipe 'test'"):
        run(out.parent / "other", [chat("Q", "A")], name="other", output={"path": str(out)})


def test_setting_latest_undoes_a_run_for_a_mistyped_year(two, command):
    out, old, _ = two
    packline.run(out.parent / "recipe.yaml", date="2999-01-01")

    command("tag", out, "latest", old)

    assert packline.run(out.parent / "recipe.yaml").is_latest


@pytest.mark.parametrize(
    ("record", "text"),
    [
        (chat("a", "b", "c", "d"), "user a assistant ⟦b⟧"),
        ({"prompt": "Q", "chosen": "Yes", "rejected": "No"}, "user Q assistant ⟦Yes⟧ over ⟦No⟧"),
        ({"text": "Blue water"}, "⟦Blue water⟧"),
    ],
)
def test_diff_quotes_a_record_and_marks_only_what_is_trained(tmp_path, command, record, text):
    old, new = run(tmp_path, [record]), run(tmp_path, [record, record])

    [added] = command("diff", old.output, new.output, "--json")["records"]["first"]["added"]

    assert added["text"] == text


def test_neither_a_version_that_lacks_a_file_nor_another_outputs_can_be_tagged(two, command, tmp_path):
    out, old, new = two
    next((out / old).glob("*.parquet")).unlink()
    foreign = run(tmp_path / "other", [chat("Q", "Foreign")])

    assert "is missing" in command("tag", out, "latest", old, status=1)
    assert "is not in" in command("tag", out, "latest", foreign.output, status=2)
    assert command("path", out) == f"{out / new}\n"


def test_a_folder_may_have_an_at_sign_in_its_own_name(tmp_path, command):
    plain = run(tmp_path, [chat("Q", "A")])
    command("tag", tmp_path / "out", "v1")
    odd = run(tmp_path, [chat("Q", "B")], output={"path": "out@v1"})
    command("tag", tmp_path / "out@v1", "v2")

    assert (
        command("path", tmp_path / "out@v1") == command("path", tmp_path / "out@v1@v2") == f"{odd.output}\n"
    )
    assert command("path", tmp_path / "out") == f"{plain.output}\n"


def test_a_source_that_takes_in_the_output_does_not_read_its_tags(tmp_path, command):
    settings = {"output": {"path": "data/out"}}
    run(tmp_path, [chat("Q", "A")], **settings)
    command("tag", tmp_path / "data" / "out", "v1")

    assert built(run(tmp_path, **settings)) == {}


def counts(difference):
    return [difference["records"][kind] for kind in ("added", "removed", "moved", "unchanged")]


def test_diff_finds_records_by_content_in_edited_files_and_without_the_store(tmp_path, command):
    records = [chat(f"Question {n}", f"Answer {n}", id=n) for n in range(30)]
    old = run(tmp_path, records, **SMALL)
    edited = [chat("Question 99", "Answer 99"), *reversed(records[2:]), records[1] | {"split": "test"}]
    respelled = [json.dumps(each | {"id": f"new {n}"}, sort_keys=True) for n, each in enumerate(edited)]
    write_lines(tmp_path / "renamed" / "b.jsonl", respelled)
    changes = {"pack": {"length": 99}, "output": {"trainer": "mindformers"}, "chat": {"train_on": "all"}}
    new = run(tmp_path, sources=[{"path": "renamed"}], **changes)
    for folder in ("data", "renamed", ".packline"):
        shutil.rmtree(tmp_path / folder)

    found = command("diff", old.output, tmp_path / "out", "--json")

    assert counts(found) == [1, 1, 1, 28]
    [added], [removed], [moved] = found["records"]["first"].values()
    assert (added["file"], added["line"], removed["file"], removed["line"]) == (
        "b.jsonl",
        1,
        "chats.jsonl",
        1,
    )
    assert "Answer 99" in added["text"] and removed["text"].endswith("Question 0 assistant ⟦Answer 0⟧")
    assert (moved["line"], moved["old_split"], moved["split"]) == (30, "train", "test")
    assert "Answer 0" in command("inspect", old.output, "--row", removed["row"])
    assert found["settings"]["pack.length"] == {"old": 256, "new": 99}
    assert found["counts"]["splits.train.samples"] == {"old": 30, "new": 29}
    printed = command("diff", old.output, new.output)
    assert "pack.length: 256 -> 99" in printed and "1 added, 1 removed, 1 moved" in printed


@pytest.mark.parametrize("seed", range(6))
def test_diff_equals_counting_the_records(tmp_path, command, seed):
    """With copies, pairs, texts that are split between rows, and sources that are repeated."""
    rng = random.Random(seed)
    pool = [
        [{"messages": each["messages"]} for each in random_chats(25, seed, most_words=4)],
        [{"text": f"{n} " + "water " * rng.randrange(150)} for n in range(25)],
        [{"prompt": f"Q{n % 5}", "chosen": f"A{n % 3}", "rejected": f"B{n}"} for n in range(25)],
    ][seed % 3]
    moves, picks, results = seed > 2, [], []
    for length, source in ((128, {"split": "test" if moves else "train"}), (160, {"repeat": 2})):
        picks.append(rng.choices(pool, k=20))
        sources = [{"path": "data"} | source]
        results.append(run(tmp_path, picks[-1], sources=sources, pack={"length": length}, **SMALL))

    found = command("diff", *(each.output for each in results), "-n", 99, "--json")

    old, new = (Counter(map(json.dumps, each)) for each in picks)
    shared = (old & new).total()
    assert counts(found) == [(new - old).total(), (old - new).total(), shared * moves, shared * (not moves)]
    assert [len(each) for each in found["records"]["first"].values()] == counts(found)[:3]


def test_whatever_a_record_says_is_in_its_hash_and_the_hashes_never_change(tmp_path):
    reply = {"role": "assistant", "content": "c"}
    records = [
        *(chat("ab", "c"), chat("a", "bc"), chat("ab", "d"), chat("ab", "c", "ab", "c"), {"text": "abc"}),
        {"messages": [{"role": "system", "content": "a"}, {"role": "user", "content": "b"}, reply]},
        {"messages": [{"role": "user", "content": "a"}, {"role": "user", "content": "b"}, reply]},
        {"messages": [*chat("ab", "c")["messages"][:1], reply | {"weight": 0}, *chat("ab", "c")["messages"]]},
    ]

    result = run(tmp_path, records, pack={"strategy": "none"})

    hashes = [origin["content"] for origin in origins(result)]
    assert len(set(hashes)) == len(records)
    assert (hashes[0], hashes[-1]) == (-5905251150542857808, -8129395962141244141)
    assert (
        pa.ipc.open_file(f"{result.output}/origins/00000.origins").schema.field("content").type == pa.int64()
    )
