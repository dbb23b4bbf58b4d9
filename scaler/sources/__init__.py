"""Readings from Azure, and the credentials that fetch them."""
