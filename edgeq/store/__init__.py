"""Models, variants, cards and the active link on disk."""
