"""Whether federating is worth it: scores from the sites' counts, baselines and intervals."""
