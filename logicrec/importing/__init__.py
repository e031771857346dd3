"""Converting tables and public data sets into facts and settings."""
