"""``python -m smc``."""

from smc.cli import main

if __name__ == "__main__":
    main()
