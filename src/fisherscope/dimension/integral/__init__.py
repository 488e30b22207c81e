"""The mean over a box or a ball in equation (1): one method a file, and the choice among them."""
