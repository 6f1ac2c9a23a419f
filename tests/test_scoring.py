"""Scores and greedy outputs against PyTorch's, and their independence of how prompts are
batched."""

import numpy as np
import pytest
import tiny
from conftest import EXPECTED, FLAN_SMALL, read_lines, write_lines
from hypothesis import given, settings
from hypothesis import strategies as st

import zsg_jax
from zsg_jax import ZsgError
from zsg_jax.loading.finding import find_models
from zsg_jax.loading.load import load
from zsg_jax.pipeline.score_cache import ScoreCache
from zsg_jax.records import Prompt, Request
from zsg_jax.scoring import encoder_decoder as steps
from zsg_jax.scoring import engine as engine_module
from zsg_jax.settings import ModelSettings

SENTENCES = tiny.demo_sentences()[:5]
INPUTS, OPTIONS = zip(*tiny.id_prompts(), strict=True)


def flat(scores):
    return np.concatenate(scores)


@pytest.fixture(params=["t5_scorer", "gpt2_scorer"])
def scorer(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize(
    ("name", "scanned"),
    [*((name, False) for name in (*tiny.T5_VARIANTS, "gpt2")), ("umt5", True), ("gpt2", True)],
)
def test_scores_and_greedy_outputs_equal_pytorchs(name, scanned, make_t5, gpt2_folder):
    """Accelerators scan the layers, and a CPU does not."""
    (source,) = find_models(ModelSettings(model=gpt2_folder if name == "gpt2" else make_t5(name)))
    scorer = load(source, scanned=scanned)
    np.testing.assert_allclose(
        flat(scorer.score_ids(INPUTS, OPTIONS)), flat(EXPECTED[name]["scores"]), atol=1e-3, rtol=0
    )
    if name in ("t5_1_0", "umt5", "gpt2"):
        assert scorer.generate_ids(INPUTS, 12) == EXPECTED[name]["greedy"]


@pytest.mark.parametrize("name", [FLAN_SMALL, "openai-community/gpt2"])
def test_published_models_generate_what_transformers_does(name):
    scorer, expected = zsg_jax.load(name), EXPECTED[name]
    assert len(expected["inputs"]) == 50
    assert scorer.generate_ids(expected["inputs"], 12) == expected["greedy"]
    requests = (scorer.format.request(Prompt(text, ())) for text in tiny.generation_prompts())
    assert [list(request.input) for request in requests] == expected["inputs"]


@pytest.mark.parametrize("name", ["t5_1_1", "gpt2"])
def test_bfloat16_is_near_float32_but_not_the_same(name, t5_folder, gpt2_folder):
    scorer = zsg_jax.load(
        gpt2_folder if name == "gpt2" else t5_folder, dtype="bfloat16", no_confirm=True
    )
    scores, expected = flat(scorer.score_ids(INPUTS, OPTIONS)), flat(EXPECTED[name]["scores"])
    np.testing.assert_allclose(scores, expected, rtol=0.03)
    assert np.abs(scores - expected).max() > 1e-3
    firsts = [tokens[:1] for tokens in scorer.generate_ids(INPUTS, 12)]
    assert sum(a == b[:1] for a, b in zip(firsts, EXPECTED[name]["greedy"], strict=True)) >= 5


@settings(max_examples=8)
@given(st.lists(st.integers(0, len(INPUTS) - 1), min_size=1, max_size=12))
def test_a_score_does_not_depend_on_its_neighbours(t5_scorer, gpt2_scorer, chosen):
    for name, scorer in (("t5_1_1", t5_scorer), ("gpt2", gpt2_scorer)):
        scores = scorer.score_ids([INPUTS[n] for n in chosen], [OPTIONS[n][::-1] for n in chosen])
        np.testing.assert_allclose(
            flat(scores),
            flat([EXPECTED[name]["scores"][n][::-1] for n in chosen]),
            atol=1e-3,
            rtol=0,
        )


def test_a_score_does_not_depend_on_the_step_or_the_window(t5_folder, monkeypatch):
    monkeypatch.setattr(engine_module, "WINDOW_TOKENS", 1)
    scorer = zsg_jax.load(t5_folder, step_tokens=64)
    scores = scorer.score_ids(INPUTS * 9, OPTIONS * 9)
    np.testing.assert_allclose(
        flat(scores), flat(EXPECTED["t5_1_1"]["scores"] * 9), atol=1e-3, rtol=0
    )


def test_a_thousand_options_score_as_they_do_alone(scorer):
    options = [[2 + n // 40, 2 + n % 40, 1] for n in range(1000)]
    (together,) = scorer.score_ids([INPUTS[1]], [options])
    alone = scorer.score_ids([INPUTS[1]] * 3, [[options[n]] for n in (0, 517, 999)])
    np.testing.assert_allclose([together[n] for n in (0, 517, 999)], flat(alone), atol=1e-4)


def test_single_tokens_without_an_end_make_a_distribution(scorer):
    (scores,) = scorer.score_ids([INPUTS[1]], [[[n] for n in range(tiny.VOCABULARY_SIZE)]])
    assert np.exp(scores).sum() == pytest.approx(1, abs=1e-4)


def test_float32_products_ask_for_the_highest_precision(t5_scorer):
    engine = t5_scorer.engine
    _, step = engine.schedule([Request((5,), ((1,),))])
    memory = steps.empty_memory(engine.model, engine.capacity, engine.mesh)
    traced = steps.decode.trace(engine.model, memory, step.batch, engine.mesh)
    products = [
        line
        for line in traced.lower(lowering_platforms=("tpu",)).as_text().split("\n")
        if "dot_general" in line
    ]
    assert products and all("HIGHEST, HIGHEST" in line for line in products)


def test_float16_is_refused(zsg, t5_folder):
    assert "use bfloat16" in zsg("eval", "--model", t5_folder, "--dtype", "float16", status=2).err


@pytest.mark.parametrize("length", [1023, 1024, 1025, 3000])
@pytest.mark.parametrize("input_eos", [False, True])
def test_t5_cuts_the_end_of_an_input_and_keeps_its_end_token(t5_folder, length, input_eos):
    format = zsg_jax.load(t5_folder, input_eos=input_eos).format
    ids = tuple(range(2, length + 2))
    cut, _ = format.cut(Prompt("", ()), Request(ids, ((*ids[:255], 1), (*ids[:256], 1))))
    assert cut.input == ((*ids[:1023], 1) if input_eos else ids[:1024])
    assert cut.options == ((*ids[:255], 1), ids[:256])
    assert bool(format.cut(Prompt("", ()), Request(ids, ((1,),)))[1]) == (length + input_eos > 1024)


def test_gpt2_cuts_the_beginning_equally_for_all_options(gpt2_scorer):
    format, encode = gpt2_scorer.format, gpt2_scorer.format.vocabulary.encode
    assert format.tokenise(Prompt("The cat. \n", ("a", "b"))) == (
        tuple(encode("The cat.")),
        (tuple(encode(" a")), tuple(encode(" b"))),
    )
    assert format.cut(Prompt("", ()), Request(tuple(range(600)), ((1,), (1,) * 12)))[
        0
    ].input == tuple(range(100, 600))
    assert 0 not in encode("<|endoftext|>")


def test_explained_tokens_sum_to_the_score(scorer):
    text, options = "The cat sat on", ["the mat", "the morning train"]
    explained = scorer.explain(text, options)
    assert [sum(value for _, value in option) for option in explained] == pytest.approx(
        scorer.score([text], [options])[0]
    )
    assert "".join(piece for piece, _ in explained[0]).replace("▁", " ").startswith(" the mat")


@pytest.mark.parametrize(
    ("ids", "options", "message"),
    [
        ([], [[1]], "the input has 0 tokens"),
        ([5], [[]], "option 0 has 0"),
        ([384], [[1]], "outside"),
        ([5], [], "no option"),
        ([5], [1], "sequence of token ids"),
    ],
)
def test_bad_ids_are_refused(t5_scorer, ids, options, message):
    with pytest.raises(ZsgError, match=f"Prompt 1: .*{message}"):
        t5_scorer.score_ids([[5], ids], [[[1]], options])


def test_score_keeps_the_lines_their_order_and_their_fields(zsg, t5_folder, t5_scorer, tmp_path):
    lines = [
        {
            "id": "007",
            "input": "The bus was late.",
            "options": ["bad", "good", "bad"],
            "more": {"a": [1]},
        },
        {"input": "Which one?", "options": ["{", "}"]},
        {"input": "the cat " * 2000, "options": ["a", "b"]},
    ]
    said = zsg(
        "score",
        write_lines(tmp_path / "in.jsonl", lines),
        "--model",
        t5_folder,
        "--out",
        "out.jsonl",
    ).err
    scored = read_lines("out.jsonl")
    assert [
        {key: line[key] for key in given} for line, given in zip(scored, lines, strict=True)
    ] == lines
    with pytest.warns(
        UserWarning, match="1 of 3 prompts were too long and were cut, first Prompt 2"
    ):
        expected = t5_scorer.score(
            [line["input"] for line in lines], [line["options"] for line in lines]
        )
    tokens = len(t5_scorer.format.vocabulary.encode(lines[2]["input"]))
    assert [line["cut"] and line["cut"]["input_tokens"] for line in scored] == [
        None,
        None,
        tokens - 1024,
    ]
    np.testing.assert_allclose(
        flat([line["log_likelihoods"] for line in scored]), flat(expected), atol=1e-4
    )
    assert [line["prediction"] for line in scored] == [
        int(np.argmax(scores)) for scores in expected
    ]
    assert scored[1]["prediction"] == 0
    assert (
        "1 of 3 prompts are too long" in said
        and "2 of 3 prompts have options with the same tokens" in said
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ({"input": " ", "options": ["a", "b"]}, "the input is empty"),
        ({"input": "x", "options": ["a", ""]}, "option 1 is empty"),
        ({"input": "x", "options": ["a"]}, "there must be 2 to"),
        ({"input": "x", "options": "ab"}, "the options must be a list"),
        ({"input": "x", "options": ["a", "\u200b"]}, "has no tokens"),
        ({"input": "x", "option": ["a", "b"]}, "no column 'options'"),
        ({"input": "\ud800", "options": ["a", "b"]}, "surrogate"),
    ],
)
def test_a_bad_prompt_is_named_before_the_weights_are_read(zsg, make_t5, tmp_path, line, message):
    (folder := make_t5()).joinpath("model.safetensors").unlink()
    file = write_lines(tmp_path / "in.jsonl", [{"input": "x", "options": ["a", "b"]}, line])
    error = zsg("score", file, "--model", folder, "--out", "out.jsonl", status=2).err
    assert "in.jsonl, line 2" in error and message in error


def test_a_nan_stops_the_run_and_names_the_prompt(zsg, make_t5, task_file, tmp_path):
    def spoil(_, tensors):
        tensors["decoder.block.1.layer.2.DenseReluDense.wo.weight"][3, 4] = np.nan

    folder = make_t5(edit=spoil)
    file = write_lines(tmp_path / "in.jsonl", [{"input": "x", "options": ["a", "b"]}])
    error = zsg("score", file, "--model", folder, "--out", "out.jsonl", status=2).err
    assert "in.jsonl, line 1 got a score that is not finite" in error and "mlp.down" in error
    assert not (tmp_path / "out.jsonl").exists()
    for method in ("rank", "generate"):
        error = zsg(
            "eval", "--model", folder, "--tasks", task_file, "--method", method, status=2
        ).err
        assert "reviews, template" in error and "not finite" in error


def test_no_property_of_a_scorer_runs_the_model(t5_folder, monkeypatch):
    scorer = zsg_jax.load(t5_folder)
    monkeypatch.setattr(type(scorer.engine), "launch", lambda *_: pytest.fail("The model ran."))
    unset = [name for name in dir(scorer) if name[0] != "_" and getattr(scorer, name) is None]
    assert unset == ["exact"]  # Float32 needs no confirming.
    with pytest.raises(pytest.fail.Exception):
        scorer.score(["a"], [["b", "c"]])


def test_score_resumes_from_what_it_saved_beside_its_output(zsg, t5_folder, tmp_path, monkeypatch):
    lines = [
        {"input": f"{text} {n}", "options": ["a", "b"]} for n in range(9) for text in SENTENCES
    ]
    command = "score", write_lines(tmp_path / "in.jsonl", lines), "--model", t5_folder, "--out"
    finished = ScoreCache.finished

    def stop_after_ten(cache, *result):
        if cache.newly_scored == 10:
            raise KeyboardInterrupt
        finished(cache, *result)

    with monkeypatch.context() as patch:
        patch.setattr(ScoreCache, "finished", stop_after_ten)
        assert "goes on from what was saved" in zsg(*command, "out.jsonl", status=130).err
    assert f"Scored {len(lines) - 10} of {len(lines)}" in zsg(*command, "out.jsonl").err
    zsg(*command, "unbroken.jsonl")
    resumed, unbroken = (read_lines(name) for name in ("out.jsonl", "unbroken.jsonl"))
    np.testing.assert_allclose(
        *([line["log_likelihoods"] for line in each] for each in (resumed, unbroken)), atol=1e-4
    )
    assert {path.name for path in tmp_path.iterdir()} == {"in.jsonl", "out.jsonl", "unbroken.jsonl"}
