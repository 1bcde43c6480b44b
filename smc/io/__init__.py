"""Reading and writing files: tables as people really save them, and checkpoints. Every write is atomic."""
