"""Expectations: by algebra, by exact sums and by quadrature."""
