"""All that the four classic suites add: their cells, tables and charts."""
