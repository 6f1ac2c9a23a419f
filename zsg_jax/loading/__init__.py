"""From a model's name to a scorer on the devices at hand."""
