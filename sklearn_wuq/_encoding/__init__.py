"""How the audit and novelty read a model's rows: as points, known words and odd cells."""
