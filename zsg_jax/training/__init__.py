"""Teaching GPT-2 to pick a label or a title from a list (after Puri and Catanzaro 2019)."""
