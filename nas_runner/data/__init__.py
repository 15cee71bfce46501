"""Files to arrays, splits, and the cache that trials share."""
