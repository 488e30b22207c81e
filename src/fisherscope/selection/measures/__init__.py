"""What the two papers' measures say about a fitted candidate."""
