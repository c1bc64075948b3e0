"""Drafts: a mask that follows a user's clicks. ``Drafter`` opens them, and ``Draft`` is their interface."""
