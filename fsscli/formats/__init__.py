"""Images, masks and tables, and one reader and writer for each annotation format."""
