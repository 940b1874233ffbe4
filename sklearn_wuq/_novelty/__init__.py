"""Out-of-distribution detection: unfamiliar rows and cells, and their effect on uncertainty."""
