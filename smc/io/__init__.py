"""Files: tables as people really save them, checkpoints, and writes that are made whole or not at all."""
