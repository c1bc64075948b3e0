"""Settings, recipes and grids."""
