"""Which parameters the data determine: null directions, their names, and profile likelihoods."""
