"""When the stages are tasks of their own, the one that finds a fault fails."""

from contextlib import suppress
from pathlib import Path

import pytest

from packline import PacklineError, Recipe
from packline.pipeline import STAGES, begin, run_stages
from packline.runs.accounts.ledger import Ledger
from tests.support import SMALL, chat, messy_lines, read_lines, write_recipe

REFUSING = "{% for m in messages %}{{ raise_exception('No') if m.content == 'Refused' }}"
REFUSING += "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
GOOD = [chat(f"Q{n}", "A") for n in range(8)]
REFUSED = chat("Refused", "A")


def one_by_one(folder, records, **changes):
    """The stage that fails, and its error."""
    folder.mkdir(exist_ok=True)
    (folder / "refusing.jinja").write_text(REFUSING)
    recipe = write_recipe(folder, records, chat={"template": "refusing.jinja"}, **changes)
    run = begin(Recipe.load(recipe), None)
    for stage in STAGES:
        try:
            run_stages(run, [stage], advice=["Some advice."])
        except PacklineError as error:
            return stage, error
    return None, None


@pytest.mark.parametrize(
    ("records", "changes", "stage", "said"),
    [
        ([*GOOD, "{", "{"], {}, "export", "2 of 10 records were rejected"),
        (GOOD, {"sources": [{"path": "data", "where": {"id": 5}}]}, "export", "All 8 records were filtered"),
        ([*GOOD, {"prompt": "Q", "chosen": "A", "rejected": "B"}], {}, "export", "is a preference pair"),
        ([*[GOOD[0]] * 9, "{"], {"curate": {"dedup": "exact"}, "max_rejected": 0.2}, "curate", "1 of 2"),
        ([*GOOD, REFUSED], {}, "tokenize", "1 template_refused"),
        ([*GOOD, *[REFUSED] * 5], {"curate": {"dedup": "exact"}}, "tokenize", "1 of 9 records"),
        ([*GOOD, chat("Q", "chain " * 300)], {}, "pack", "1 too_long"),
    ],
)
def test_the_stage_that_finds_the_fault_fails_with_a_report(tmp_path, records, changes, stage, said):
    failed, error = one_by_one(tmp_path, records, **changes)

    assert (failed, error.args[-1]) == (stage, "Some advice.") and said in str(error)
    assert f"The run failed in {stage}." in Path(error.report).read_text()
    lines = [entry["line"] for entry in read_lines(Path(error.report).with_name("rejects.jsonl"))]
    assert len(lines) == len(set(lines))


def test_the_tokenizers_rejects_do_not_count_where_curate_has_left_the_record_out(tmp_path):
    settings = {"curate": {"dedup": "exact"}, "max_rejected": 0.12}

    assert one_by_one(tmp_path, [*GOOD, *[REFUSED] * 5], **settings) == (None, None)


@pytest.mark.parametrize("seed", range(4))
def test_the_share_of_rejects_only_grows_from_stage_to_stage(tmp_path, seed):
    """So an early check never fails a run that would have passed."""
    lines = messy_lines(40, seed)[0]
    recipe = write_recipe(tmp_path, lines + lines[:15], curate={"dedup": "exact"}, **SMALL)
    run, shares = begin(Recipe.load(recipe), None), []
    with suppress(PacklineError):
        run_stages(run, list(STAGES))

    for after in ("export", "curate", "tokenize"):
        records = Ledger.before_pack(run, after).records
        shares.append(records.kept / (records.kept + sum(records.rejected.values())))
    final = read_lines(run.folder.path / "rejects.jsonl")
    rejected = sum(entry["reason"] != "duplicate" for entry in final)

    shares.append((55 - len(final)) / (55 - len(final) + rejected))
    assert shares == sorted(shares, reverse=True) and shares[0] > shares[-1]
