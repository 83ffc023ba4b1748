"""Starting launches and watching over them. No torch."""
