"""What must hold of a derivative. Each property tests one case, and gives one outcome."""
