"""Machine configurations as Talos 1.12 to 1.14 read them. Nodes and the client share this."""
