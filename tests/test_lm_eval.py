"""The back end for lm-eval answers its three kinds of request."""

from dataclasses import replace
from functools import partial

import pytest
import tiny
from conftest import EXPECTED

pytest.importorskip("lm_eval", reason="the extra lm-eval is not installed")

import lm_eval.tasks
from lm_eval.api.instance import Instance

from zsg_jax import ZsgError
from zsg_jax.lm_eval import ZsgLM
from zsg_jax.loading import load
from zsg_jax.loading.exact_weights import exact_weights
from zsg_jax.records import Request


def asked(*arguments):
    return [Instance("loglikelihood", {}, each, number) for number, each in enumerate(arguments)]


@pytest.fixture(scope="module")
def models(t5_folder, gpt2_folder):
    return {"t5_1_1": ZsgLM(str(t5_folder), batch_size=4), "gpt2": ZsgLM(str(gpt2_folder))}


@pytest.mark.parametrize("name", ["t5_1_1", "gpt2"])
def test_log_likelihoods_and_whether_they_are_greedy_are_pytorchs(models, name):
    prompts, expected = tiny.id_prompts()[:3], EXPECTED[name]
    requests = [(None, ids, option) for ids, options in prompts for option in options]
    found = models[name]._loglikelihood_tokens(requests)
    scores = [score for each in expected["scores"][:3] for score in each]
    assert [score for score, _ in found] == pytest.approx(scores, abs=1e-3)
    ids, greedy = prompts[2][0], expected["greedy"][2]
    options = greedy[:1], greedy[:5], [*greedy[:4], greedy[4] ^ 1], [greedy[0] ^ 1, greedy[1]]
    found = models[name]._loglikelihood_tokens([(None, ids, option) for option in options])
    assert [is_greedy for _, is_greedy in found] == [True, True, False, False]


@pytest.fixture
def as_on_an_accelerator(monkeypatch):
    """There, `auto` is bfloat16, and the room on the devices decides how the rest is held."""

    def hold(holding):
        def in_bfloat16(source):
            return load.load(source.changed(settings=replace(source.settings, dtype="bfloat16")))

        monkeypatch.setattr("zsg_jax.lm_eval.load", in_bfloat16)
        monkeypatch.setattr(load, "exact_weights", partial(exact_weights, holding=holding))

    return hold


@pytest.mark.parametrize(("name", "holding"), [("t5_1_1", "copied"), ("gpt2", "remainders")])
def test_an_accelerators_default_gives_float32s_results(
    request, as_on_an_accelerator, name, holding
):
    as_on_an_accelerator(holding)
    folder = str(request.getfixturevalue("gpt2_folder" if name == "gpt2" else "t5_folder"))
    prompts, expected = tiny.id_prompts()[:3], EXPECTED[name]
    requests = [(None, ids, option) for ids, options in prompts for option in options]
    exact = pytest.approx([score for each in expected["scores"][:3] for score in each], abs=1e-3)
    model = ZsgLM(folder)
    assert [score for score, _ in model._loglikelihood_tokens(requests)] == exact
    greedy = expected["greedy"][2]
    asking = [Request(tuple(prompts[2][0]), ())]
    assert list(model.engine.generate(asking, len(greedy), model.eot_token_id)) == [greedy]
    if name == "gpt2":
        rounded = ZsgLM(folder, dtype="bfloat16")._loglikelihood_tokens(requests)
        assert [score for score, _ in rounded] != exact


def test_generation_is_not_rounded_for_lack_of_room(gpt2_folder, as_on_an_accelerator):
    as_on_an_accelerator("streamed")
    with pytest.raises(ZsgError, match="no room for the model's float32 weights"):
        ZsgLM(str(gpt2_folder)).generate_until(asked(("a", {"until": ["."]})))


def test_requests_with_one_context_are_scored_together(models, monkeypatch):
    model, seen = models["t5_1_1"], []
    schedule = model.engine.schedule
    monkeypatch.setattr(model.engine, "schedule", lambda each: seen.extend(each) or schedule(each))
    model.loglikelihood(asked(("The cat", " sat"), ("The bus", " ran"), ("The cat", " ran")))
    assert [request.input[-1] for request in seen] == [1, 1]


def test_a_long_text_rolls_through_windows(gpt2_folder, gpt2_scorer):
    text = "The ferry left the harbour in the morning."
    ids = gpt2_scorer.format.vocabulary.encode(text)
    length = len(ids) - 3
    # The last window is filled up with the tokens before it.
    windows = gpt2_scorer.score_ids([[0], ids[2:length]], [[ids[:length]], [ids[length:]]])
    (found,) = ZsgLM(str(gpt2_folder), max_length=length).loglikelihood_rolling(asked((text,)))
    assert found == pytest.approx(windows[0][0] + windows[1][0], abs=1e-3)


def test_generation_goes_on_to_its_stop_text_or_its_allowance(models, gpt2_scorer):
    (whole,) = gpt2_scorer.generate(["The cat"], 40)
    stop = whole[6:9]
    requests = [("The cat", {"until": [until], "max_gen_toks": 40}) for until in (stop, "@@@@@")]
    assert models["gpt2"].generate_until(asked(*requests)) == [whole.partition(stop)[0], whole]
    with pytest.raises(Exception, match="only decodes greedily"):
        models["gpt2"].generate_until(asked(("a", {"do_sample": True, "temperature": 1.0})))


def test_lm_eval_runs_a_task_on_it_by_name(gpt2_folder, gpt2_scorer):
    import datasets

    texts, options = tiny.demo_sentences()[:6], ["the cat", "a bus"]
    scores = gpt2_scorer.score(texts, [options] * 6)
    # Four of the six golds are what the model picks.
    rows = [
        {"text": t, "gold": int((b > a) == (n < 4))}
        for n, (t, (a, b)) in enumerate(zip(texts, scores, strict=True))
    ]
    task = {"task": "mine", "test_split": "test", "output_type": "multiple_choice"}
    task |= {"doc_to_text": "{{text}}", "doc_to_choice": options, "doc_to_target": "gold"}
    task["custom_dataset"] = lambda **_: {"test": datasets.Dataset.from_list(rows)}
    manager = lm_eval.tasks.TaskManager(include_defaults=False)
    found = lm_eval.simple_evaluate(
        "zsg", f"pretrained={gpt2_folder}", [task], task_manager=manager
    )
    assert found["results"]["mine"]["acc,none"] == pytest.approx(4 / 6)
