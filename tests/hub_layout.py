"""The publishers' files turned into the hub's Parquet files, and both put on a `fake_web` site.

The places, columns and label orders are written out here apart from the package's own tables.
"""

import csv
import dataclasses
import hashlib
import io
import json
import zipfile

import pyarrow
import pyarrow.parquet

import zsg_jax.tasks  # noqa: F401
from zsg_jax.tasks import contents, t0

PARQUET = "-00000-of-00001.parquet"
COMMITS = {
    "aps/super_glue": "5234c61e804e85e5994b14b002fa9ec34487bcfb",
    "facebook/anli": "8e4813d81f46d313dac7892e1c28076917cfcdf9",
    "allenai/winogrande": "01e74176c63542e6b0bcb004dcdea22d94fb67b5",
    "Rowan/hellaswag": "218ec52e09a7e7462a5400043bb9a69a41d06b76",
    "nyu-mll/glue": "bcdcba79d07bc864c1c254ccfcedcce55bcc9a8c",
    "fancyzhx/ag_news": "eb185aade064a813bc0b7f42de02595523103ca4",
    "fancyzhx/dbpedia_14": "9abd46cf7fc8b4c64290f26993c540b92aa145ac",
    "community-datasets/yahoo_answers_topics": "6652a1e7c94f7260a0bfd0c9092dd48e2d536ea1",
    "fancyzhx/amazon_polarity": "9d9c45c18f8c3cf1b23a3c27917b60cbf28f3289",
    "fancyzhx/yelp_polarity": "bbf1c97a1f0cf005e5aded43839fd814654a1557",
}
PROMPTSOURCE = (
    "raw.githubusercontent.com/bigscience-workshop/promptsource/"
    "7dab96a3eeb3717cea633705135ebc488885d709"
)


def _records(path, columns, change):
    records = map(json.loads, path.read_text().rstrip("\n").split("\n"))
    changed = (record | change(record) for record in records)
    return [{name: row[name] for name in columns.split() if name in row} for row in changed]


def _numbered(*labels):
    return lambda record: {"label": labels.index(record["label"])}


def _with_fixed_spans(record):
    """A span that is not in the text is, once its case, line breaks and full stop are ignored."""
    fields = record["target"] | {"label": int(record["label"])}
    for name in ("span1_text", "span2_text"):
        if fields[name] not in record["text"]:
            span = fields[name].rstrip(".").replace("\n", " ")
            start = record["text"].lower().index(span.lower())
            fields[name] = record["text"][start : start + len(span)]
    return fields


def t0_tables(data):
    """Each set's repository, its file's stem, and its rows."""

    def super_glue(subset, folder, columns, change):
        rows = _records(data / f"super_glue/{folder}/val.jsonl", f"{columns} idx label", change)
        return "aps/super_glue", f"{subset}/validation", rows

    def anli(n):
        (path,) = data.glob(f"anli_v*/R{n}/dev.jsonl")
        rows = _records(
            path,
            "uid premise hypothesis label reason",
            lambda record: {"premise": record["context"], "label": "enc".index(record["label"])},
        )
        return "facebook/anli", f"plain_text/dev_r{n}", rows

    pair, spans = "premise hypothesis", "text span1_index span2_index span1_text span2_text"
    senses = "word sentence1 sentence2 start1 start2 end1 end2"
    winogrande = _records(
        data / "winogrande_1.1/dev.jsonl",
        "sentence option1 option2 answer",
        lambda record: {"answer": str(record["answer"])},
    )
    hellaswag = _records(
        data / "hellaswag/hellaswag_val.jsonl",
        "ind activity_label ctx_a ctx_b ctx endings source_id split split_type label",
        lambda record: {"label": str(record["label"])},
    )
    return {
        "rte": super_glue("rte", "RTE", pair, _numbered("entailment", "not_entailment")),
        "cb": super_glue("cb", "CB", pair, _numbered("entailment", "contradiction", "neutral")),
        **{f"anli_r{n}": anli(n) for n in (1, 2, 3)},
        "wsc": super_glue("wsc.fixed", "WSC", spans, _with_fixed_spans),
        "winogrande": ("allenai/winogrande", "winogrande_xl/validation", winogrande),
        "copa": super_glue("copa", "COPA", "premise choice1 choice2 question", _numbered(0, 1)),
        "hellaswag": ("Rowan/hellaswag", "data/validation", hellaswag),
        "wic": super_glue("wic", "WiC", senses, _numbered(False, True)),
    }


def classification_tables(data):
    def table(folder, label, *texts):
        with (data / f"{folder}_csv/test.csv").open(newline="") as file:
            return [
                {label: int(cells[0]) - 1, **dict(zip(texts, cells[1:], strict=True))}
                for cells in csv.reader(file)
            ]

    lines = (data / "SST-2/dev.tsv").read_text().splitlines()[1:]
    sst2 = [
        {"sentence": line[:-2], "label": int(line[-1]), "idx": n} for n, line in enumerate(lines)
    ]
    news = [
        {"text": f"{row['title']} {row['description']}", "label": row["label"]}
        for row in table("ag_news", "label", "title", "description")
    ]
    yelp = [
        {"text": row["text"].replace('"', '""').strip(), "label": row["label"]}
        for row in table("yelp_review_polarity", "label", "text")
    ]
    yahoo = table("yahoo_answers", "topic", "question_title", "question_content", "best_answer")
    dbpedia = table("dbpedia", "label", "title", "content")
    amazon = table("amazon_review_polarity", "label", "title", "content")
    return {
        "sst2": ("nyu-mll/glue", "sst2/validation", sst2),
        "ag_news": ("fancyzhx/ag_news", "data/test", news),
        "dbpedia": ("fancyzhx/dbpedia_14", "dbpedia_14/test", dbpedia),
        "yahoo_answers": (
            "community-datasets/yahoo_answers_topics",
            "yahoo_answers_topics/test",
            yahoo,
        ),
        "amazon_polarity": ("fancyzhx/amazon_polarity", "amazon_polarity/test", amazon),
        "yelp_polarity": ("fancyzhx/yelp_polarity", "plain_text/test", yelp),
    }


def parquet(rows):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), file)
    return file.getvalue()


def write(tables, folder):
    for repository, stem, rows in tables.values():
        path = folder / repository.split("/")[1] / (stem + PARQUET)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(parquet(rows))
    return folder


def serve(web, repository, stem, rows):
    address = f"huggingface.co/datasets/{repository}/resolve/{COMMITS[repository]}/{stem}{PARQUET}"
    web.files[address] = parquet(rows)


def serve_t0(web, data, monkeypatch, *, is_official):
    """The ten sets at both sources, with their templates. Archives that are made here cannot have
    the real ones' sums, so theirs are pinned. Rows of our own bring their counts and sums too."""
    tables = t0_tables(data)
    for path in data.glob("promptsource/**/templates.yaml"):
        web.files[f"{PROMPTSOURCE}/{path.relative_to(data)}"] = path.read_bytes()
    datasets = [dataset for dataset in t0.DATASETS if dataset.name in tables]
    archives = {}
    for dataset in datasets:
        file, (repository, stem, rows) = dataset.files["validation"], tables[dataset.name]
        if file.url:
            with zipfile.ZipFile(archives.setdefault(file.url, io.BytesIO()), "a") as archive:
                archive.writestr(file.member, (data / file.name_in(str(data))).read_bytes())
        if is_official:
            # HellaSwag's sample is repeated to the length of the split.
            rows = (rows * 11)[: dataset.splits["validation"]]
        else:
            templates = (
                data / f"promptsource/templates/{dataset.promptsource_folder}/templates.yaml"
            )
            sha256 = hashlib.sha256(templates.read_bytes()).hexdigest()
            monkeypatch.setitem(t0.P3_INDEX[dataset.promptsource_folder], "sha256", sha256)
            monkeypatch.setitem(dataset.splits, "validation", len(rows))
            monkeypatch.delitem(contents.PINNED, (dataset.name, "validation"), raising=False)
        serve(web, repository, stem, rows)
    for dataset in datasets:
        if (file := dataset.files["validation"]).url:
            content = web.files[file.url.removeprefix("https://")] = archives[file.url].getvalue()
            pinned = dataclasses.replace(file, sha256=hashlib.sha256(content).hexdigest())
            monkeypatch.setitem(dataset.files, "validation", pinned)
    return tables
