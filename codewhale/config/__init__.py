"""Settings, and the files that extend the product."""
