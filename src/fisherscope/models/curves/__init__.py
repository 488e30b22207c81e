"""Plain functions f(x, a, b, c), as curve-fitting libraries take them."""
