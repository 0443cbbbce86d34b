"""What is known of a model: the shape of its template, and whether it copes with a late system message."""
