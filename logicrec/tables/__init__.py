"""The one reader of tables, for imports, updates, histories, id lists and `csv_load`."""
