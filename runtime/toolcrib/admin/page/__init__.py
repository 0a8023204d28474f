"""The page for the people who decide: its server, and its files in `static`."""
