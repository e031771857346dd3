"""File access: atomic replacement of directories and files, locks, the journal of changes, and text decoding."""
