"""State-space models: how they are declared, and what calling one means."""
