"""The linearised Laplace posterior of a fitted model.

With θ ~ N(θ̂, Σ) and the model linearised at θ̂, the outputs at an input with Jacobian J are
N(f, JΣJᵀ). The family's likelihood is not approximated. `fit` gives Σ, and the
δ-estimate is in `logit_normal`, `normal_lognormal` or `poisson_lognormal`, by the
family.
"""
