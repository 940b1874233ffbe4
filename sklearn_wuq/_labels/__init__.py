"""Labels and votes: checking them, comparing them, and the rates of their errors."""
