"""The built-in sets from the hub, from their publishers, and in either layout under --data-dir."""

import shutil

import hub_layout
import pytest
from conftest import SHARED, finish, free_port, needs_shared, results_of, start

from zsg_jax import downloads
from zsg_jax.settings import TaskSettings
from zsg_jax.tasks import contents, puri, t0
from zsg_jax.tasks.contents import PINNED
from zsg_jax.tasks.dataset import read_examples
from zsg_jax.tasks.selection import select

TEN = "rte cb anli_r1 anli_r2 anli_r3 wsc winogrande copa hellaswag wic".split()
own_and_public = pytest.mark.parametrize(
    "data", ["own", pytest.param("public", marks=needs_shared)], indirect=True
)


@pytest.fixture
def data(request, own_data):
    return SHARED / "data" if getattr(request, "param", "own") == "public" else own_data


@pytest.fixture
def tables(web, data, own_data, monkeypatch):
    return hub_layout.serve_t0(web, data, monkeypatch, is_official=data != own_data)


@pytest.fixture
def headline(zsg, web, tables, t5_folder, tmp_path):
    """Runs T0's gin file, without --data-dir, on a tiny model that is on the hub too."""
    web.add_model("someone/tiny", t5_folder)

    def run():
        flags = "--model", "someone/tiny", "--limit", 1, "--max-input-tokens", 64, "--out", "run"
        shown = zsg("eval", "--gin_file", "runs/t0.gin", *flags).out
        return results_of(tmp_path / "run"), shown

    return run


def layouts(results):
    return {name: data["source"].rpartition(".")[2] for name, data in results["datasets"].items()}


@own_and_public
def test_the_headline_run_downloads_and_scores_all_ten_sets(headline, web):
    results, _ = headline()
    assert layouts(results) == dict.fromkeys(TEN, "parquet")
    assert list(results["missing"]) == ["story_cloze"] and not web.asked(r"\.zip")
    templates = [t for data in results["datasets"].values() for t in data["templates"].values()]
    assert len(templates) == 111 and all(t["n"] + t["skipped"] == 1 for t in templates)
    assert all(data["median"] is not None for data in results["datasets"].values())
    assert not any(data["partial"] for data in results["datasets"].values())


@own_and_public
def test_it_does_so_through_a_503_a_broken_connection_and_a_dead_first_source(headline, web):
    for pattern in ("HEAD .*hellaswag.*parquet", "GET .*hellaswag/templates", "HEAD .*safetensors"):
        web.fail(pattern, 503, times=2)
    web.fail("GET .*hellaswag.*parquet", 503, times=1)
    web.fail("GET .*hellaswag.*parquet", "break", times=1)
    web.fail("HEAD .*dev_r1", "hang up", times=2)
    web.fail("datasets/aps/super_glue", 404)
    web.fail("datasets/allenai", 503)
    web.fail("CB.zip", "break", times=2)
    web.fail("RTE.zip", 503, times=1)
    results, _ = headline()
    from_hub = dict.fromkeys(["anli_r1", "anli_r2", "anli_r3", "hellaswag"], "parquet")
    assert layouts(results) == dict.fromkeys(TEN, "jsonl") | from_hub
    assert len(web.asked("CB.zip")) == 3 and len(web.asked("datasets/aps/.*/cb/")) == 1


@own_and_public
def test_a_set_that_is_dead_everywhere_is_skipped_and_the_next_run_adds_it(headline, web):
    web.fail("datasets/allenai", 503)
    web.fail("winogrande_1.1.zip", 403)
    results, shown = headline()
    assert list(results["datasets"]) == [name for name in TEN if name != "winogrande"]
    causes = "allenai/winogrande on the hub: HTTP 503; storage.googleapis.com: HTTP 403"
    assert "9 of 11" in shown and f"winogrande: A download failed ({causes})" in shown
    web.faults.clear()
    results, _ = headline()
    assert list(results["datasets"]) == TEN
    assert results["provenance"]["throughput"]["newly_scored"] == 5


@own_and_public
def test_the_hubs_layout_gives_the_very_prompts_of_the_publishers(data, own_data, tmp_path):
    folder = hub_layout.write(hub_layout.t0_tables(data), tmp_path / "parquet")
    shutil.copytree(data / "promptsource", folder / "promptsource")
    theirs, hubs = (select(TaskSettings(TEN, data_dir=str(each))) for each in (data, folder))
    assert len(theirs.tasks) == 111
    for expected, task in zip(theirs.tasks, hubs.tasks, strict=True):
        assert list(task.prompts()) == list(expected.prompts()), task.name
    for name, summary in hubs.datasets.items():
        assert vars(summary) == vars(theirs.datasets[name]) | {"source": summary.source}
        assert summary.source.endswith(".parquet")
        assert summary.partial == (data == own_data or name == "hellaswag")


@own_and_public
def test_the_classification_sets_have_the_same_rows_in_both_layouts(data, own_data, tmp_path):
    if data == own_data:
        data = tmp_path / "own"
        two_texts = '"2","A title"," Its text.\\nMore."\n"1","None",""\n'
        for name, content in {
            "SST-2/dev.tsv": "sentence\tlabel\na fine film . \t1\ndull \t0\n",
            "ag_news_csv/test.csv": '"2","Rovers win","A late  goal."\n',
            "dbpedia_csv/test.csv": two_texts,
            "yahoo_answers_csv/test.csv": '"10","Why?","","It is so."\n',
            "amazon_review_polarity_csv/test.csv": two_texts,
            "yelp_review_polarity_csv/test.csv": '"1","A \\""fine\\"" meal."\n',
        }.items():
            (data / name).parent.mkdir(parents=True)
            (data / name).write_text(content)
    folder = hub_layout.write(hub_layout.classification_tables(data), tmp_path / "parquet")
    for dataset in puri.DATASETS:
        theirs, hubs = (
            read_examples(dataset, TaskSettings(data_dir=str(d))) for d in (data, folder)
        )
        assert [row.fields for row in hubs.rows] == [row.fields for row in theirs.rows]
        assert hubs.fingerprint == theirs.fingerprint
        if hubs.in_source == dataset.official_rows:
            assert hubs.fingerprint == PINNED[dataset.name, "validation"]
            dataset.check_download(TaskSettings(), folder / dataset.file.hub.path)


def test_each_classification_set_is_asked_for_at_its_commit(zsg, web):
    error = zsg("prompts", "--tasks", "puri_eval", status=2).err
    asked = [line.split("/") for line in web.asked("datasets")]
    assert {f"{words[2]}/{words[3]}": words[5] for words in asked} == dict(
        list(hub_layout.COMMITS.items())[4:]
    )
    # No source is tried whose files could not be checked.
    assert len(web.asked("fast-ai-nlp")) == 2 and error.count("HTTP 404") == 9


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda rows: rows[1:], "it has 2 rows, not 3"),
        (lambda rows: [rows[0] | {"label": 2}, *rows[1:]], "its content has the fingerprint"),
        (lambda rows: [{"label": 7} for _ in rows], "row 0"),
    ],
)
def test_a_download_with_other_rows_is_dropped(zsg, web, tables, data, monkeypatch, spoil, cause):
    right = read_examples(t0.DATASETS[1], TaskSettings(data_dir=str(data))).fingerprint
    monkeypatch.setitem(contents.PINNED, ("cb", "validation"), right)
    repository, stem, rows = tables["cb"]
    hub_layout.serve(web, repository, stem, spoil(rows))
    web.fail("CB.zip", 404)
    assert cause in zsg("prompts", "--tasks", "cb", status=2).err
    hub_layout.serve(web, repository, stem, rows)
    assert len(zsg("prompts", "--tasks", "cb").out.splitlines()) == 45


def test_the_publishers_file_must_meet_both_its_sum_and_the_fingerprint(
    zsg, web, tables, monkeypatch, tmp_path
):
    web.fail("datasets", 404)
    web.files["dl.fbaipublicfiles.com/glue/superglue/data/v2/CB.zip"] += b"x"
    monkeypatch.setitem(contents.PINNED, ("rte", "validation"), "another")
    error = zsg("prompts", "--tasks", "cb", "rte", status=2).err
    assert "com: it has the wrong checksum" in error and "com: its content has the" in error
    assert not (tmp_path / "cache/data").exists()


def test_downloads_are_cached_in_a_folder_that_is_a_data_dir(zsg, web, tables, data, tmp_path):
    web.fail("datasets/.*/rte/", 404)
    command = "prompts", "--tasks", "cb", "rte"
    expected = zsg(*command, "--data-dir", data).out
    assert len(expected.splitlines()) == 75 and zsg(*command).out == expected
    web.requests.clear()
    assert zsg(*command).out == zsg(*command, "--data-dir", tmp_path / "cache/data").out == expected
    assert "None of the data sets is on hand" in zsg(*command, "--data-dir", ".", status=2).err
    assert not web.requests


def test_a_mirror_stands_for_the_hub_too_and_is_shown_no_token(zsg, web, tables, monkeypatch):
    monkeypatch.delenv("HF_ENDPOINT")
    monkeypatch.setenv("HF_TOKEN", "hf_made_up")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
    zsg("prompts", "--tasks", "hellaswag")
    assert web.asked("GET .*parquet")
    assert not any("Authorization" in headers for _, _, headers in web.requests)


def test_without_a_network_the_waits_are_sat_through_once(zsg, web, monkeypatch):
    dead, waits = f"http://127.0.0.1:{free_port()}", []
    monkeypatch.setenv("ZSG_MIRROR", dead)
    monkeypatch.delenv("HF_ENDPOINT")
    monkeypatch.setattr(downloads.time, "sleep", waits.append)
    error = zsg("prompts", "--tasks", "t0_eval", status=2).err
    assert len(waits) == 4 and error.count("on the hub: Connection refused") == 10
    assert "Save RTE/val.jsonl from https://" in error and "data/super_glue/RTE/val.jsonl" in error


def test_a_set_that_one_host_cannot_get_is_skipped_by_all(t5_folder, own_data, tmp_path):
    # The second host's cache lacks CB, and the first one's RTE. Neither can download.
    address, running = f"127.0.0.1:{free_port()}", []
    for index, lacking in enumerate(["RTE", "CB"]):
        cache = tmp_path / f"cache{index}"
        shutil.rmtree(shutil.copytree(own_data, cache / "data") / "super_glue" / lacking)
        code = "import zsg_jax.downloads as d, zsg_jax.cli.main as m; d.WAITS = (); m.main()"
        flags = "--coordinator-address", address, "--process-count", 2, "--process-index", index
        command = "eval", "--model", t5_folder, "--tasks", "rte", "cb", "wic", "--out", "run"
        flags += "--input-eos", "no"
        running.append(start("-c", code, *command, *flags, ZSG_CACHE=str(cache)))
    first, _ = map(finish, running)
    results = results_of(tmp_path / "run")
    assert list(results["datasets"]) == ["wic"] and "1 of 3" in first.out
    assert results["missing"]["rte"].startswith("A download failed")
    assert results["missing"]["cb"].startswith("On process 1: A download failed")
