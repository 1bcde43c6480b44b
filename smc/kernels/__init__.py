"""Compiled numerical building blocks. They trust their arguments."""
