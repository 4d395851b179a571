"""Draws the README's chart. Usage: chart.py DIRECTORY_OF_FIGURES CHART.svg"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

PANELS = {
    "steps": "Nine whole steps, unedited:\nspeed over stock NumPy",
    "fused": "Nine functions, rewritten for each peer:\nspeed over a workspace",
}

plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "pyws", "font.size": 9})
figure, panels = plt.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
for axes, (name, title) in zip(panels, PANELS.items(), strict=True):
    means = json.loads(Path(sys.argv[1], f"{name}.json").read_text())
    ranked = sorted(means, key=means.get)
    colours = ["#1f6feb" if each.startswith(("scope", "fused")) else "#afb8c1" for each in ranked]
    axes.bar_label(axes.barh(ranked, [means[each] for each in ranked], color=colours), fmt=" %.1f×")
    axes.set_title(title, fontsize=10)
    axes.margins(x=0.12)
    axes.spines[["top", "right"]].set_visible(False)
figure.savefig(sys.argv[2], metadata={"Date": None})
