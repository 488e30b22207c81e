"""From a table to fitted candidates, and from those to a report."""
