"""One run of a snippet for each row of a file."""
