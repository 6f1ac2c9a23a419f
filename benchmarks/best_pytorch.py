"""T5 in transformers, as fast as we can make it rank options. `accelerator.py` starts it.

Each prompt is encoded once, and all its options share one decoder row, so that its keys and values
are made once too. Batches are sorted. The attention and the batch size are the fastest on a sample.
Reads the job from standard input, and prints what it measured as JSON.
"""

import itertools
import json
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import transformers
from peers import padded, pytorch_scores

ATTENTIONS = "sdpa", "eager"
BATCH_TOKENS = 8192, 32768
SHARE_IN_TRIAL = 16
# Options of a word or two, and whole sentences, are batched apart.
SHORT_OPTIONS = 16


def sorted_batches(prompts: Sequence[Any], tokens: int) -> Iterator[list[int]]:
    def is_long(number: int) -> bool:
        return sum(map(len, prompts[number]["option_ids"])) > SHORT_OPTIONS

    ordered = sorted(range(len(prompts)), key=lambda n: (is_long(n), -len(prompts[n]["ids"])))
    for _, kind in itertools.groupby(ordered, is_long):
        waiting = list(kind)
        while waiting:
            rows = max(1, tokens // len(prompts[waiting[0]]["ids"]))
            yield waiting[:rows]
            waiting = waiting[rows:]


@torch.inference_mode()
def batch_scores(model: Any, batch: Sequence[Any]) -> torch.Tensor:
    """A row for each prompt, with a column for each option. Nothing waits for the device."""
    options = [prompt["option_ids"] for prompt in batch]
    inputs, fed, targets, segments = (
        padded(rows, -1).to(model.device, non_blocking=True)
        for rows in (
            [prompt["ids"] for prompt in batch],
            [[token for option in own for token in (0, *option[:-1])] for own in options],
            [[token for option in own for token in option] for own in options],
            [[n for n, option in enumerate(own) for _ in option] for own in options],
        )
    )
    # T5's positions are relative, so an option scores the same wherever in the row it starts.
    visible = (segments[:, :, None] == segments[:, None, :]).tril()
    hidden = torch.where(visible, 0, torch.finfo(model.dtype).min / 2).to(model.dtype)
    logits = model(
        input_ids=inputs.clamp(min=0),
        attention_mask=inputs >= 0,
        decoder_input_ids=fed.clamp(min=0),
        decoder_attention_mask=hidden[:, None],
        use_cache=False,
    ).logits
    losses = torch.nn.functional.cross_entropy(
        logits.flatten(0, 1).float(), targets.flatten(), ignore_index=-1, reduction="none"
    )
    sums = losses.new_zeros(len(batch), max(map(len, options)))
    return sums.scatter_add(1, segments.clamp(min=0), -losses.view(targets.shape))


def timed(model: Any, prompts: Sequence[Any], attention: str, tokens: int) -> float:
    use_attention(model, attention)
    started = time.perf_counter()
    batches = sorted_batches(prompts, tokens)
    found = [batch_scores(model, [prompts[number] for number in batch]) for batch in batches]
    for scores in found:
        scores.tolist()
    return time.perf_counter() - started


def use_attention(model: Any, attention: str) -> None:
    """Each of T5's stacks has a config of its own."""
    for part in (model, model.encoder, model.decoder):
        part.set_attn_implementation(attention)


def random_model(sizes: dict[str, int], dtype: torch.dtype, device: str) -> Any:
    config = transformers.T5Config(**sizes, feed_forward_proj="gated-gelu")
    with torch.device(device):
        return transformers.AutoModelForSeq2SeqLM.from_config(config, dtype=dtype).eval()


def check_shared_rows(prompts: Sequence[Any], vocabulary_size: int, device: str) -> None:
    """Against a row for each option, on a tiny model."""
    sizes = {"d_model": 64, "d_ff": 64, "num_layers": 2, "vocab_size": vocabulary_size}
    model = random_model(sizes, torch.float32, device)
    expected = torch.tensor(pytorch_scores(model, prompts, 1))
    for attention in ATTENTIONS:
        use_attention(model, attention)
        rows = zip(batch_scores(model, prompts).cpu(), prompts, strict=True)
        found = torch.cat([row[: len(prompt["option_ids"])] for row, prompt in rows])
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-3)


def main() -> None:
    job, device = json.load(sys.stdin), "cuda" if torch.cuda.is_available() else "cpu"
    if job["platform"] != "cpu" and device == "cpu":
        raise SystemExit("this PyTorch sees no GPU")
    prompts = job["prompts"]
    check_shared_rows(prompts[:8], job["sizes"]["vocab_size"], device)
    model = random_model(job["sizes"], torch.bfloat16, device)
    # Runs of neighbours in length, so that the trial's batches are as tight as the real ones.
    batches = list(sorted_batches(prompts, max(BATCH_TOKENS)))
    trial = [prompts[n] for batch in batches[SHARE_IN_TRIAL // 2 :: SHARE_IN_TRIAL] for n in batch]
    trial = trial or prompts

    def trial_seconds(way: tuple[str, int]) -> float:
        try:
            timed(model, trial[:8], *way)
            return timed(model, trial, *way)
        except torch.OutOfMemoryError:
            return float("inf")

    attention, tokens = min(itertools.product(ATTENTIONS, BATCH_TOKENS), key=trial_seconds)
    seconds = timed(model, prompts, attention, tokens)
    print(json.dumps({"seconds": seconds, "attention": attention, "batch_tokens": tokens}))


if __name__ == "__main__":
    main()
