"""Reading a page from top to bottom: what it declares, defines, assumes and claims."""
