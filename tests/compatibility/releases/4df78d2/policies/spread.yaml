# Keeps pods apart, at the cost of leaving fewer whole nodes free.
packing: spread
