"""Curves of a user's own function: by tracing it, by calling it as a solver, or by bisection.

- `tracer` calls the function with a traced number in place of rho. `context` holds the state of
  such a run, `numbers` and `operators` implement scalars, and `arrays`,
  `array_arithmetic`, `ordering` and `coefficients` implement arrays. `verification` checks the
  resulting curve.
- `envelope` calls an exact solver with ordinary floats, through `solver_cache`. Its two cases are
  `envelope_interval` and `envelope_rectangle`.
- `ties` builds the curves of both.
- `bisection` approximates the curve of any other function.

A *score* is a number that depends on rho and that the function compares. A *direct evaluation* is a
call of the function with an ordinary float.
"""
