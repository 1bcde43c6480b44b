"""Draws the tutorial's pictures by running its own code. Run it as: python docs/images/tutorial.py"""

import contextlib
import re
import shutil
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
blocks = re.findall(r"```python\n(.*?)```", (HERE.parent / "tutorial.md").read_text("utf-8"), re.DOTALL)
with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    exec("\n".join(blocks))
    for picture in Path().glob("*.png"):
        shutil.copy(picture, HERE)
