"""transformers' zero-shot pipeline, which classification.py runs in the peers' environment.

It reads a job from each line of its input, and prints the probabilities and the seconds.
"""

import json
import sys
import time

import torch
import transformers

MODEL = "facebook/bart-large-mnli"


def main(dtype: str) -> None:
    pipeline = transformers.pipeline(
        "zero-shot-classification", MODEL, dtype=getattr(torch, dtype), device="cpu"
    )
    # It would keep keys and values that a classifier never uses.
    pipeline.model.config.use_cache = False
    for job in map(json.loads, sys.stdin):
        texts, names, started = job["texts"], job["names"], time.perf_counter()
        # Texts of about one length share a batch, so that little of it is padding.
        by_length = sorted(texts, key=lambda text: len(pipeline.tokenizer.encode(text)))
        found = pipeline(
            by_length, names, hypothesis_template=job["hypothesis"], batch_size=job["batch_size"]
        )
        seconds = time.perf_counter() - started
        of_text = {
            text: dict(zip(each["labels"], each["scores"], strict=True))
            for text, each in zip(by_length, found, strict=True)
        }
        probabilities = [[of_text[text][name] for name in names] for text in texts]
        print(json.dumps({"probabilities": probabilities, "seconds": seconds}), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
