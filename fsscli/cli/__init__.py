"""Typer commands: parse, call one workflow, print. Heavy imports stay inside the commands."""
