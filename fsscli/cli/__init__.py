"""Typer commands: parse, call one thing, print. Heavy imports stay inside the commands."""
