"""What the algorithms return. Results are immutable, and hold no model."""
