"""The same run on separate machines: a server, and sites that keep their rows."""
