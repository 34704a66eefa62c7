"""Differentially private tuning. docs/privacy.md says what is protected, and why."""
