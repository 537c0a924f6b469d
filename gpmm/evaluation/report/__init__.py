"""Findings as people read them: tables, pictures and the page."""
