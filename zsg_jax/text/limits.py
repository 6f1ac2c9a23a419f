"""The largest things that users' files may hold. docs/own-tasks.md and tables.md list them."""

MAX_FIELD_CHARACTERS = 1_000_000
MAX_LINE_CHARACTERS = 16_000_000
MAX_OPTIONS = 10_000
MAX_NESTING = 32
MAX_YAML_CHARACTERS = 5_000_000
MAX_YAML_ALIASES = 1_000
# Counting what an alias stands for each time that it is used.
MAX_YAML_VALUES = 500_000
MAX_RENDERED_CHARACTERS = 1_000_000
# Turns of a template's loops, and calls, for one row.
MAX_TEMPLATE_STEPS = 200_000
# The header is looked for among these, and the separator is told from them.
TOP_ROWS = 50
