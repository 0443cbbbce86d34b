"""The format of a line that `serve --record` writes, and that the commands read."""

VERSION_FIELD = "warmfront_record"
RECORD_VERSION = 2
READABLE_VERSIONS = (1, 2)
"""Version 1 lacks `engine`."""
