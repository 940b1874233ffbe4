"""Whether a model's numbers hold on labelled rows that it has not seen."""
