"""`Recommender` and what answers its requests: options, queries, filters, ranking and result types."""
