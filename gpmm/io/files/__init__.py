"""What the readers and writers of every format share: paths, limits, containers, and outputs that appear whole."""
