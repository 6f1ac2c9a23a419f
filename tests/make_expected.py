"""Writes expected.json with PyTorch and transformers, which the tests themselves do not need.

python tests/make_expected.py
"""

import json
import tempfile
from pathlib import Path

import tiny
import torch
import transformers

NEW_TOKENS = 12


def log_likelihood(model, prompt, option):
    if model.config.is_encoder_decoder:
        logits = model(
            torch.tensor([prompt]),
            decoder_input_ids=torch.tensor([[0, *option[:-1]]]),
            use_cache=False,
        ).logits[0]
    else:
        logits = model(torch.tensor([prompt + option[:-1]])).logits[0, len(prompt) - 1 :]
    return round(logits.log_softmax(-1)[range(len(option)), option].sum().item(), 5)


def greedy(model, prompts, end_id):
    width = max(map(len, prompts))
    ids = torch.tensor([[0] * (width - len(prompt)) + prompt for prompt in prompts])
    mask = torch.tensor([[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts])
    # transformers' cache fails on the tiny T5s, whose decoders are deeper than their encoders.
    settings = {
        "max_new_tokens": NEW_TOKENS,
        "do_sample": False,
        "use_cache": model.config.vocab_size > tiny.VOCABULARY_SIZE,
        "eos_token_id": end_id,
        "pad_token_id": end_id,
    }
    rows = model.generate(ids, attention_mask=mask, **settings)[
        :, 1 if model.config.is_encoder_decoder else width :
    ].tolist()
    return [row[: row.index(end_id)] if end_id in row else row for row in rows]


def titles(model):
    """Stock GPT-2 is given inputs that already hold the types and the answer's own positions."""
    markers, types, answer_positions = map(torch.tensor, tiny.title_tables())
    body = model.transformer
    embedding = torch.cat([body.wte.weight, markers])

    def losses(ids):
        text, answer, count = ids.index(385), ids.index(386), len(ids)
        segments = [0] * text + [1] * (answer - text) + [2] * (count - answer)
        x = embedding[ids] + types[segments]
        x[answer:] += answer_positions[: count - answer] - body.wpe.weight[answer:count]
        logits = body(inputs_embeds=x[None]).last_hidden_state[0] @ embedding.T
        return torch.nn.functional.cross_entropy(
            logits[:-1], torch.tensor(ids[1:]), reduction="none"
        )

    prompts = tiny.title_prompts()
    trained_on = [(losses(ids + options[0]), len(options[0])) for ids, options in prompts]
    return {
        "scores": [
            [-round(losses(ids + option)[-len(option) :].sum().item(), 5) for option in options]
            for ids, options in prompts
        ],
        "sequence_loss": torch.cat([each for each, _ in trained_on]).mean().item(),
        "answer_loss": torch.cat([each[-count:] for each, count in trained_on]).mean().item(),
    }


def load(name):
    is_t5 = transformers.AutoConfig.from_pretrained(name).is_encoder_decoder
    kind = transformers.AutoModelForSeq2SeqLM if is_t5 else transformers.AutoModelForCausalLM
    return kind.from_pretrained(name, dtype=torch.float32, attn_implementation="eager").eval()


@torch.no_grad()
def main():
    expected = {"made_with": f"torch {torch.__version__}, transformers {transformers.__version__}"}
    for name in (*tiny.T5_VARIANTS, "gpt2"):
        with tempfile.TemporaryDirectory() as folder:
            model = load(
                tiny.save(Path(folder), *(tiny.gpt2() if name == "gpt2" else tiny.t5(name)))
            )
        expected[name] = {
            "scores": [
                [log_likelihood(model, ids, option) for option in options]
                for ids, options in tiny.id_prompts()
            ],
            "greedy": greedy(model, [ids for ids, _ in tiny.id_prompts()], int(name != "gpt2")),
        }
    expected["titles"] = titles(model)
    for name in ("google/flan-t5-small", "openai-community/gpt2"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        prompts = tokenizer(tiny.generation_prompts()).input_ids
        expected[name] = {
            "inputs": prompts,
            "greedy": greedy(load(name), prompts, tokenizer.eos_token_id),
        }
    lines = (
        f"{json.dumps(key)}: {json.dumps(value, separators=(',', ':'))}"
        for key, value in expected.items()
    )
    Path(__file__).with_name("expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
