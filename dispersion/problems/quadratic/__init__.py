"""Integer quadratic programs: their relaxation, and two families of ways to round it."""
