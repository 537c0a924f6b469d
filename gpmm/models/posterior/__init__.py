"""Models given observations: conditioning, the Gauss-Newton step, and the Laplace approximation."""
