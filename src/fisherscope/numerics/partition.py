"""Cutting work into parts of about one size."""


def even_share(total: int, most: int) -> int:
    """Return the size of the fewest near-equal parts, each at most `most`, that cover `total`."""
    total = max(1, total)
    return -(-total // -(-total // max(1, most)))
