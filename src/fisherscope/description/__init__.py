"""Description length: COMP_n, exactly and by Rissanen's approximation, and what it says of fits."""
