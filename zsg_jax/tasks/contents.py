"""What the built-in sets are known to hold, whichever source or layout they come in."""

import hashlib
from collections.abc import Collection

from zsg_jax.records import Row

# Of each split whose publishers' file we have had in full. A download from any source must meet it.
PINNED: dict[tuple[str, str], str] = {
    ("rte", "validation"): "e0bb6b05757feef9",
    ("cb", "validation"): "5d7d4dd8e612cfbe",
    ("anli_r1", "validation"): "a482cc12bf08c59c",
    ("anli_r1", "test"): "304716dbcd1c95d7",
    ("anli_r2", "validation"): "069ae5fbd9325b91",
    ("anli_r2", "test"): "9908704fbf485c69",
    ("anli_r3", "validation"): "d945f0930711c73f",
    ("anli_r3", "test"): "26154001afc2c244",
    ("wsc", "validation"): "0f66251b348d0e60",
    ("winogrande", "validation"): "6095380edad0013b",
    ("copa", "validation"): "d081092b133eb69a",
    ("wic", "validation"): "440ec6e58e4318e6",
    ("sst2", "validation"): "b1dae09ec983eea3",
    ("sst2", "test"): "b1dae09ec983eea3",
    ("ag_news", "validation"): "bfbc1f1fe40b49eb",
    ("ag_news", "test"): "bfbc1f1fe40b49eb",
}


class Content:
    """Counts and fingerprints the rows that are added, by `fields` or else by all of theirs."""

    def __init__(self, fields: Collection[str] | None):
        self.rows = 0
        self._fields = fields
        self._digest = hashlib.sha256()

    def add(self, row: Row) -> None:
        counted = [
            field for field in row.fields.items() if not self._fields or field[0] in self._fields
        ]
        self._digest.update((row.identity or repr(sorted(counted))).encode())
        self.rows += 1

    @property
    def fingerprint(self) -> str:
        return self._digest.hexdigest()[:16]
