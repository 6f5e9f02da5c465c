"""The file of a run: the stored sample of each format version, and files that cannot be used."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from dspy_cevolve import Budget, Paper, StoreError, load_run
from tests.support import quiz

pytestmark = pytest.mark.quick

# Made by `sample_call` when format 1 was the newest. It is never made again: it stands for the users' folders.
SAMPLE = Path(__file__).parents[1] / "samples" / "run-v1"


def sample_call(server, folder):
    strategy = Paper(warmup_iterations=1, voting_iterations=1, groups=2, minibatch=1)
    sets = {"trainset": quiz.examples(100, 4), "valset": quiz.examples(0, 8)}
    return quiz.run(server.lm(), Budget(rollouts=100), strategy=strategy, log_dir=folder, **sets)


@pytest.fixture
def path(tmp_path):
    return shutil.copytree(SAMPLE, tmp_path / "run") / "run.sqlite"


def test_a_run_of_format_2_opens_and_is_returned_calibrated_with_no_call(tmp_path):
    folder = shutil.copytree(SAMPLE.with_name("run-v2"), tmp_path / "run")
    sets = {"trainset": quiz.examples(100, 8), "valset": quiz.examples(0, 12)}
    with quiz.serve() as server:
        ensemble = quiz.run(server.lm(), Budget(rollouts=110), log_dir=folder, **sets)
    run = load_run(folder)
    assert server.requests == 0
    assert (run.spend.calls, run.members) == (94, ("33ed5c21509a", "23a6a4f6fa1e", "cf9f01ad3c4f"))
    assert (run.scores.seed, run.scores.vote) == (0.25, pytest.approx(10 / 12))
    assert (len(ensemble.members), ensemble.calibration.examples) == (3, 12)


def test_a_run_of_format_1_opens_and_is_returned_with_no_call(path):
    run = load_run(path.parent)
    with quiz.serve() as server:
        ensemble = sample_call(server, path.parent)
    assert server.requests == 0
    assert (run.stop_reason, run.spend.calls, run.spend.rollouts) == ("finished", 41, 35)
    assert (run.scores.seed, run.scores.vote, len(run.cases)) == (0.125, 0.5, 8)
    for members in (ensemble.members, run.ensemble(quiz.program()).members):
        assert [member.signature.instructions for member in members] == [
            "Answer with a letter.\nHint 3e3282fe.",
            "Answer with a letter.\nHint 1352b32a.",
            "Answer with a letter.",
        ]


def sql(statement):
    def change(path):
        with closing(sqlite3.connect(path, isolation_level=None)) as connection:
            connection.execute(statement)

    return change


def zero_a_page(path):
    data = path.read_bytes()
    path.write_bytes(data[:-8192] + bytes(4096) + data[-4096:])


UNREADABLE = {
    "newer": (sql("PRAGMA user_version = 99"), "has format version 99"),
    "not a database": (lambda path: path.write_text("question,answer\n" * 100), "is damaged"),
    "empty": (lambda path: path.write_bytes(b""), "is damaged"),
    "cut off": (lambda path: path.write_bytes(path.read_bytes()[:20_000]), "is damaged"),
    "another program's": (sql("PRAGMA application_id = 7"), "is not a C-Evolve run"),
    "a table missing": (sql("DROP TABLE replies"), "is damaged"),
    "a birth that is not JSON": (sql("UPDATE events SET body = '{' WHERE kind = 'birth'"), "is damaged"),
    "a birth of another shape": (sql("UPDATE events SET body = '[1]' WHERE kind = 'birth'"), "is damaged"),
}
UNRESUMABLE = {
    "a page of zeros": (zero_a_page, "is damaged"),
    "a reply that is not JSON": (sql("UPDATE replies SET body = '{' WHERE rowid = 3"), "is damaged"),
    "a result that is not text": (sql("UPDATE results SET body = CAST(x'ff' AS TEXT) WHERE rowid = 3"), "is damaged"),
}


@pytest.mark.parametrize("case", [*UNREADABLE, *UNRESUMABLE])
def test_a_damaged_or_newer_file_is_refused_by_name_and_left_as_it_is(case, path):
    spoil, message = {**UNREADABLE, **UNRESUMABLE}[case]
    spoil(path)
    before = path.read_bytes()
    with quiz.serve() as server, pytest.raises(StoreError, match=rf"run\.sqlite .*{message}"):
        sample_call(server, path.parent)
    if case in UNREADABLE:
        with pytest.raises(StoreError, match=rf"run\.sqlite .*{message}"):
            load_run(path.parent)
    assert (server.requests, path.read_bytes()) == (0, before)


def test_text_that_is_no_valid_unicode_is_read_back(path):
    sql("""UPDATE events SET body = replace(body, '"reply": "', '"reply": "\\ud800') WHERE kind = 'birth'""")(path)
    assert load_run(path.parent).lineage[0].reply == "\ud800"


def test_a_folder_without_a_run_is_not_made_into_one_by_reading_it(tmp_path):
    with pytest.raises(StoreError, match="There is no run in"):
        load_run(tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_log_dir_that_is_a_file_is_refused(path):
    with quiz.serve() as server, pytest.raises(StoreError, match="writable folder"):
        sample_call(server, path)


def test_a_folder_may_have_any_name(tmp_path):
    folder = shutil.copytree(SAMPLE, tmp_path / "läuft? 100% #1")
    with quiz.serve() as server:
        assert sample_call(server, folder).run.members == load_run(folder).members
    assert server.requests == 0
