"""Estimators and filters that know nothing of models. Windows are complex64 (N, L), one a row."""
