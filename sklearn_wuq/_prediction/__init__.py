"""From rows to answers: the model alone, the stages behind it, and the public methods."""
