"""From a syntax tree to a graph of array operations, by resolving names and inferring shapes."""
