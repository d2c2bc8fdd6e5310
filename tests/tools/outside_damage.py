# /// script
# dependencies = ["imagecorruptions-imaug==1.1.5", "numpy", "pillow"]
# ///
"""Damage normal pairs with another project's corruptions: uv run outside_damage.py PAIRS.jsonl FOLDER

It writes FOLDER/pairs.jsonl for `wood-trainer evaluate`: each pair as it is, and with one of 19 kinds at severity 2.
"""

import itertools
import json
import sys
from pathlib import Path

import numpy as np
from imagecorruptions import corrupt, get_corruption_names
from PIL import Image

SEVERITY = 2


def main(manifest, out):
    np.random.seed(0)
    out.mkdir(parents=True)
    rows, kinds = [], itertools.cycle(get_corruption_names("all"))
    for number, line in enumerate(manifest.read_text().splitlines()):
        row, kind = json.loads(line), next(kinds)
        clean, damaged = (manifest.parent / row["image"]).resolve(), (out / f"{number}-{kind}.jpg").resolve()
        pixels = corrupt(np.array(Image.open(clean).convert("RGB")), SEVERITY, kind)
        Image.fromarray(pixels).save(damaged, quality=92)
        rows += [
            {"image": str(image), "text": row["text"], "label": label}
            for image, label in ((clean, "normal"), (damaged, "outside_damage"))
        ]
    (out / "pairs.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
