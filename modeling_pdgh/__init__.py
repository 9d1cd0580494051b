"""PDGH: geometric debiasing for skewed answer priors."""
