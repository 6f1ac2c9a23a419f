"""What `zsg classify` asks a model, and how its scores become probabilities and figures."""
