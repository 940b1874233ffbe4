"""Users' containers and their cells: reading, hashing, profiling and printing them."""
