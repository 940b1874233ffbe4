"""Tables, labels, nested models, printing and storage. Nothing here is about uncertainty."""
