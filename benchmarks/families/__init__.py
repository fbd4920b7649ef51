"""One module for each family of operations, found by its file name. Each has what `frame.Family` lists."""
