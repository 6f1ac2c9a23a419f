"""From prompts to what a model makes of them. Every command and Python function comes this way."""
