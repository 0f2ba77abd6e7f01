"""Ids, data sets, splits and samples. Nothing here needs torch."""
