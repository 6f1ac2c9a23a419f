"""bfloat16 gives float32's predictions. The float32 scorers are held to PyTorch's elsewhere."""

import dataclasses
import json
import shutil
import zlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tiny
from conftest import finish, free_port, read_lines, results_of, start, write_lines

import zsg_jax
from zsg_jax.errors import ZsgError
from zsg_jax.loading.exact_weights import choose_exact_layout, exact_weights
from zsg_jax.loading.finding import find_models
from zsg_jax.loading.layout import Hardware, choose_arithmetic, choose_layout, hardware_at_hand
from zsg_jax.loading.load import load
from zsg_jax.models.arithmetic import Arithmetic
from zsg_jax.models.layers import remainder_of
from zsg_jax.models.weights import named_weights
from zsg_jax.pipeline.confirmation import MARGIN, ConfirmedRun, draw_sample
from zsg_jax.pipeline.methods import Constrained, Lead, Rank, Seen
from zsg_jax.pipeline.passes import Progress
from zsg_jax.pipeline.preparation import prepare
from zsg_jax.pipeline.running import run
from zsg_jax.pipeline.score_cache import ScoreCache
from zsg_jax.pipeline.scorer import Scorer
from zsg_jax.records import Prompt, Request
from zsg_jax.settings import ModelSettings

H100 = Hardware(1, int(60e9), "gpu", has_cudnn=True)
AS_ON_GPUS = dataclasses.replace(choose_arithmetic(H100, "bfloat16", 2), attention="xla")


def drawn_prompts(count, options=4):
    """All of one shape of row, so that few steps are compiled."""
    draws = np.random.RandomState(1)

    def ids(length):
        return tuple(draws.randint(2, tiny.VOCABULARY_SIZE, length).tolist())

    requests = [Request(ids(9), tuple(ids(2) for _ in range(options))) for _ in range(count)]
    return [Prompt("", (), row, requests=(each,)) for row, each in enumerate(requests)]


PROMPTS, RANK = drawn_prompts(1500), Rank()


def source_of(folder, **settings):
    (source,) = find_models(ModelSettings(folder, dtype="bfloat16", input_eos="no", **settings))
    return source


def scored_by(scorer, method=RANK, groups=(PROMPTS,), cache=None):
    progress = Progress(cache)
    prepared = prepare({str(n): group for n, group in enumerate(groups)}, scorer.format)
    return list(run(scorer, prepared, method, progress)), progress


def predictions(scored):
    return [each.prediction for each in scored]


def scores(scored):
    return np.array([each.log_likelihoods for each in scored])


@pytest.fixture(scope="module")
def scorer(t5_folder):
    return load(source_of(t5_folder))


@pytest.fixture(scope="module")
def expected(t5_scorer):
    return scored_by(t5_scorer)[0]


@pytest.mark.parametrize("method", [Rank(), Constrained()])
def test_predictions_are_float32s_where_plain_bfloat16s_are_not(method, scorer, t5_scorer):
    wide, _ = scored_by(t5_scorer, method)
    plain, _ = scored_by(Scorer(scorer.engine, scorer.format), method)
    found, progress = scored_by(scorer, method)
    assert predictions(plain) != predictions(wide) == predictions(found)
    assert [each.prompt.row for each in found] == list(range(len(PROMPTS)))
    (record,) = progress.confirmations
    assert record.sample < record.confirmed == sum(each.confirmed for each in found) < 300
    assert record.threshold >= MARGIN * record.error > 0 and record.kernel_fault is None
    assert progress.newly_scored == record.prompts == len(PROMPTS)


def test_only_the_confirmed_scores_are_float32s(scorer, expected):
    found, _ = scored_by(scorer)
    errors = np.abs(scores(found) - scores(expected)).max(axis=1)
    assert (errors < 1e-4).tolist() == [each.confirmed for each in found]


def test_a_small_call_is_scored_once_and_in_float32(scorer, expected):
    without_bfloat16 = Scorer(
        scorer.engine.with_arithmetic(choose_arithmetic(H100, "bfloat16", 1)),
        scorer.format,
        scorer.exact,
    )
    found, progress = scored_by(without_bfloat16, groups=[PROMPTS[:40]])
    np.testing.assert_allclose(scores(found), scores(expected[:40]), atol=1e-4)
    assert progress.confirmations[0].kernel_fault is None, "cuDNN would have failed on a CPU."
    assert scorer.score_ids([], []) == []


@pytest.mark.parametrize(
    ("name", "holding", "scanned"),
    [
        ("t5", "remainders", True),
        ("t5", "streamed", True),
        ("gpt2", "remainders", False),
        ("gpt2", "streamed", False),
    ],
)
def test_weights_come_back_exactly_however_they_are_held(name, holding, scanned, request):
    source = source_of(request.getfixturevalue(f"{name}_folder"), no_confirm=True)
    narrow = load(source, scanned=scanned)
    given = source.family, narrow.engine, source.checkpoint, source.settings, hardware_at_hand()
    narrow.exact = exact_weights(*given, holding)
    found, wide = (
        scores(scored_by(each, groups=[PROMPTS[:8]])[0])
        for each in (narrow, request.getfixturevalue(f"{name}_scorer"))
    )
    np.testing.assert_allclose(found, wide, atol=2e-5, rtol=0)


def test_gpt2s_head_is_centred_before_it_is_rounded(gpt2_folder, tmp_path):
    """As in the real one, some large activations meet columns that are nearly constant."""
    config, tensors = tiny.gpt2()
    tensors["wte.weight"][:, 0] = 0.3 + tensors["wte.weight"][:, 0] / 200
    tensors["ln_f.bias"][0] = 200
    folder = tiny.save(shutil.copytree(gpt2_folder, tmp_path / "model"), config, tensors)
    centred, wide = load(source_of(folder, no_confirm=True)), zsg_jax.load(folder)
    plain = Scorer(centred.engine.with_arithmetic(Arithmetic()), centred.format)
    plain.engine.model.centred_head = None
    ours, theirs, expected = (
        scores(scored_by(each, groups=[PROMPTS[:30]])[0]) for each in (centred, plain, wide)
    )
    assert np.abs(ours - expected).mean() < np.abs(theirs - expected).mean() / 4


@pytest.mark.parametrize("array", [np.array, jnp.array])
def test_weights_from_memory_are_confirmed_with_their_own_values(array, gpt2_folder, gpt2_scorer):
    weights = {name: array(each) for name, each in tiny.gpt2(seed=1)[1].items()}
    narrow, wide = (
        each.with_weights(weights) for each in (load(source_of(gpt2_folder)), gpt2_scorer)
    )
    found, expected = (scored_by(each, groups=[PROMPTS[:100]])[0] for each in (narrow, wide))
    errors = np.abs(scores(found) - scores(expected)).max(axis=1)
    assert (errors < 1e-4).tolist() == [each.confirmed for each in found] and errors.max() < 0.2


def test_only_corners_of_a_training_loops_arrays_reach_the_host(gpt2_folder, monkeypatch):
    scorer, weights = load(source_of(gpt2_folder)), jax.device_put(tiny.gpt2(seed=1)[1])
    # On a CPU the transfer guard sees nothing, so NumPy's ways to an array are watched.
    fetched = []

    def watched(convert):
        def record(values, *others, **keywords):
            if isinstance(values, jax.Array):
                fetched.append(values.size)
            return convert(values, *others, **keywords)

        return record

    for name in ("array", "asarray", "ascontiguousarray"):
        monkeypatch.setattr(np, name, watched(getattr(np, name)))
    assert scorer.with_weights(weights).exact.holding == "copied"
    assert 0 < max(fetched) <= 16


@pytest.mark.parametrize("array", [np.array, jnp.array])
def test_a_remainder_counts_float32s_steps_from_the_rounded_value(array):
    step = 2.0**-23
    values = np.array([1, 1 + step, -1 - 3 * step, 1 - step / 2, 1 + 2**-8, 1 + 3 * 2**-8], "f")
    assert remainder_of(array(values)).tolist() == [0, 1, 3, -1, 32767, -32768]


def test_weights_that_bfloat16_holds_exactly_have_no_second_copy(make_t5, scorer):
    def round_all_but_one(_, tensors):
        tensors |= {
            name: each.astype(jnp.bfloat16).astype("f")
            for name, each in tensors.items()
            if name != "encoder.block.1.layer.0.SelfAttention.q.weight"
        }

    def copies(scorer):
        pairs = (named_weights(each.model) for each in (scorer.engine, scorer.exact.engine()))
        return [
            a for (a, x), (_, y) in zip(*pairs, strict=True) if x.get_value() is not y.get_value()
        ]

    partly = load(source_of(make_t5(edit=round_all_but_one)))
    assert copies(partly) == ["encoder.layers.blocks.1.self_attention.query"]
    stored = make_t5(edit=lambda _, t: t.update({k: v.astype(jnp.bfloat16) for k, v in t.items()}))
    wholly = load(source_of(stored))
    assert (copies(wholly), wholly.exact.holding) == ([], "shared")
    assert len({each.exact.fingerprint for each in (partly, wholly, scorer)}) == 3


def test_the_holding_follows_the_room(t5_folder, scorer):
    source = source_of(t5_folder)
    rounded = [name for name, w in named_weights(scorer.engine.model) if w.dtype == jnp.bfloat16]

    def layout(room, holding=None):
        hardware = Hardware(1, used + room, "cpu")
        given = source.family, scorer.engine, rounded, source.settings, hardware
        return choose_exact_layout(*given, holding)

    plan = choose_layout(source.family, source.config, source.settings, hardware_at_hand())
    used = plan.weight_bytes + plan.working_bytes
    least = layout(0, "remainders").weight_bytes
    holdings = [layout(room).holding for room in (10**9, least, least - 1, 0)]
    assert holdings == ["copied", "remainders", "streamed", "streamed"]


def test_streaming_refuses_a_checkpoint_that_has_changed(make_t5, tmp_path):
    source = source_of(make_t5(folder=tmp_path / "model"), no_confirm=True)
    narrow = load(source, scanned=True)
    given = source.family, narrow.engine, source.checkpoint, source.settings, hardware_at_hand()
    narrow.exact = exact_weights(*given, "streamed")
    make_t5(seed=1, folder=tmp_path / "model")
    with pytest.raises(ZsgError, match="has changed since it was loaded"):
        scored_by(narrow, groups=[PROMPTS[:8]])


def test_leads_count_the_tokens_that_differ():
    seen = Seen(PROMPTS[0], [Request((9,), ((4, 5, 1), (4, 6, 1), (7, 1), (4, 5, 1)))], None)
    sums = [[-1.0, -1.5, -3.0, -1.0]]
    assert list(Rank().leads(seen, sums, sums)) == [Lead(0.5, 4), Lead(2.0, 5)]
    by_token = [[[-1.0, -2.0, 0], [-1.0, -0.5, 0], [-1.25, 0], [-1.0, -2.0, 0]]]
    assert list(Constrained().leads(seen, by_token, by_token)) == [Lead(0.25, 2), Lead(1.5, 2)]


def test_the_sample_has_prompts_from_all_over_every_group():
    is_sampled = draw_sample([100_000, 0, 5, 1])
    assert is_sampled[:100_000].reshape(1000, 100).sum(axis=1).tolist() == [1] * 1000
    assert (is_sampled[100_000:-1].sum(), is_sampled[-1]) == (2, True)


@pytest.mark.parametrize(
    ("errors", "thresholds"),
    [
        ([0.01] * 32, [0.04, 0.04]),
        # The second group errs more than the whole job, whose error is 0.05.
        ([0.01] * 16 + [0.07] * 16, [0.2, 0.28]),
        # One prompt errs far more than the rest.
        ([0.0] * 31 + [-0.1], [0.15, 0.15]),
    ],
)
def test_thresholds_allow_for_a_worse_group_and_for_an_outlier(errors, thresholds, scorer):
    groups = prepare({"a": PROMPTS[:100], "b": PROMPTS[100:200]}, scorer.format)
    job = ConfirmedRun(scorer, scorer.exact, groups, None, RANK, Progress())
    assert job._thresholds([[error] for error in errors]) == pytest.approx(thresholds)


def test_without_a_measured_error_every_lead_is_confirmed(scorer, expected):
    lone = drawn_prompts(1400, options=1)
    found, progress = scored_by(scorer, groups=[lone, PROMPTS[:100]])
    assert progress.confirmations[0].threshold is None
    np.testing.assert_allclose(scores(found[1400:]), scores(expected[:100]), atol=1e-4)


@pytest.mark.parametrize("stop_after", [40, 700, 1545])
def test_it_resumes_in_any_pass_with_the_same_threshold(stop_after, scorer, tmp_path, monkeypatch):
    unbroken, whole = scored_by(scorer)
    finished, done = ScoreCache.finished, []

    def counted(cache, *result):
        done.append(result)
        if len(done) == stop_after:
            raise KeyboardInterrupt
        finished(cache, *result)

    monkeypatch.setattr(ScoreCache, "finished", counted)
    with pytest.raises(KeyboardInterrupt):
        scored_by(scorer, cache=tmp_path)
    resumed, progress = scored_by(scorer, cache=tmp_path)
    (record,) = progress.confirmations
    assert len(done) == len(PROMPTS) + record.confirmed + 1, "Only one result was lost."
    assert predictions(resumed) == predictions(unbroken)
    if stop_after > 2 * record.sample:
        assert record.threshold == whole.confirmations[0].threshold
    again, progress = scored_by(scorer, cache=tmp_path)
    assert (again, progress.newly_scored, progress.confirmations) == (resumed, 0, [record])


@pytest.mark.parametrize(
    ("kernel", "fault"),
    [("sound", None), ("blind", "erred by"), ("nan", "not finite"), ("absent", "failed")],
)
def test_a_faulty_kernel_gives_way_to_plain_attention(kernel, fault, scorer, expected, monkeypatch):
    library = jax.nn.dot_product_attention
    stand_ins = {
        "blind": lambda q, k, v, bias, **keywords: library(q, k, v, **keywords),
        "nan": lambda q, *_, **__: q * jnp.nan,
    }
    monkeypatch.setattr(jax.nn, "dot_product_attention", stand_ins.get(kernel, library))
    # An arithmetic of its own for each, as JAX would not trace the same one again.
    arithmetic = dataclasses.replace(
        AS_ON_GPUS,
        attention="cudnn" if kernel == "absent" else "xla",
        flops_per_byte=zlib.crc32(kernel.encode()),
    )
    fused = Scorer(scorer.engine.with_arithmetic(arithmetic), scorer.format, scorer.exact)
    found, progress = scored_by(fused, groups=[PROMPTS[:300]])
    (record,) = progress.confirmations
    assert predictions(found) == predictions(expected[:300]) and record.confirmed < 100
    assert (fused.engine.model.arithmetic.attention == "plain") == bool(fault)
    assert fault in record.summary() if fault else record.kernel_fault is None
    if kernel == "blind":  # With one option there is no lead, and the scores themselves show it.
        fused.engine = scorer.engine.with_arithmetic(arithmetic)
        with pytest.warns(UserWarning, match="Plain attention was used"):
            requests = [prompt.requests[0] for prompt in drawn_prompts(100, options=1)]
            fused.score_ids(*zip(*requests, strict=True))


ON_A_HOST = """import functools, json, sys
from zsg_jax.scoring import cluster
from zsg_jax.settings import ClusterSettings
cluster.join(ClusterSettings(False, sys.argv[1], 2, int(sys.argv[2])))
from test_confirmation import PROMPTS, scored_by, source_of
from zsg_jax.loading import load
load.exact_weights = functools.partial(load.exact_weights, holding="streamed")
scorer = load.load(source_of(sys.argv[3], mesh="data=2,model=2"), scanned=True)
found, _ = scored_by(scorer, groups=[PROMPTS[:300]])
print(json.dumps([[each.confirmed, each.log_likelihoods] for each in found]))"""


def test_two_hosts_stream_their_shards_and_confirm_the_same_prompts(t5_folder, expected):
    address = f"127.0.0.1:{free_port()}"
    hosts = [start("-c", ON_A_HOST, address, n, t5_folder, JAX_NUM_CPU_DEVICES="2") for n in (0, 1)]
    first, second = (json.loads(finish(host).out.splitlines()[-1]) for host in hosts)
    assert first == second
    confirmed, found = map(np.array, zip(*first, strict=True))
    assert found.argmax(axis=1).tolist() == predictions(expected[:300]) and confirmed.sum() > 32
    np.testing.assert_allclose(found[confirmed], scores(expected[:300])[confirmed], atol=1e-4)


def test_a_run_records_what_it_confirmed_and_explain_shows_what_it_kept(zsg, t5_folder, tmp_path):
    rows = [
        {"text": f"{text} {n}", "label": "bad"}
        for n in range(3)
        for text in tiny.demo_sentences()[:30]
    ]
    write_lines(tmp_path / "rows.jsonl", rows)
    (tmp_path / "t.yaml").write_text(
        "data: rows.jsonl\nclasses: [bad, good]\ntemplates:\n  plain: '{{ text }}'\n"
    )
    flags = "--model", t5_folder, "--tasks", "t.yaml", "--dtype", "bfloat16", "--input-eos", "no"

    def evaluated(out, *more):
        said = zsg("eval", *flags, "--out", out, *more).err
        results = results_of(tmp_path / out)
        return said, results["confirmations"], results["datasets"]["t"]

    said, (record,), dataset = evaluated("run")
    lines = read_lines(tmp_path / "run" / dataset["templates"]["plain"]["scores"])
    assert f"Confirmed {sum(line['confirmed'] for line in lines)} of 90 in float32" in said
    assert record["threshold"] > record["error"] > 0 and "unconfirmed" not in dataset["cautions"]
    for confirmed in (True, False):
        line = next(line for line in lines if line["confirmed"] == confirmed)
        shown = zsg("explain", "run", "--row", line["row"]).out
        assert ("The run kept" in shown) != confirmed
        assert confirmed or f"{line['log_likelihoods'][0]:.4f}" in shown

    shutil.copytree("run", "off")
    said, records, dataset = evaluated("off", "--no-confirm")
    assert "Scored 0 of 90" in said and not records
    assert dataset["cautions"]["unconfirmed"].startswith("scored in bfloat16")
    _, records, dataset = evaluated("generated", "--method", "generate", "--limit", 2)
    assert not records and dataset["cautions"]["unconfirmed"].startswith("generated in bfloat16")
