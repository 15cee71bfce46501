"""Read a table: from a file to a grid of cells, to typed columns, to samples."""
