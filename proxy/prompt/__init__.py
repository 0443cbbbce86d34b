"""A prompt, its edits and its template, in terms that belong to no API. Nothing here does I/O."""
