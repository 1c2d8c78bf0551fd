"""The lowest mode of a square metal cavity of side 1 has the frequency 1 / sqrt(2)."""

import sys
from unittest.mock import MagicMock

# Meep imports Matplotlib, and Debian's works only where it is installed.
for part in ["", ".axes", ".figure", ".pyplot"]:
    sys.modules["matplotlib" + part] = MagicMock()

import meep as mp

source = mp.Source(mp.GaussianSource(0.7, fwidth=0.3), mp.Ez, mp.Vector3(0.1, 0.2))
simulation = mp.Simulation(cell_size=mp.Vector3(1, 1), resolution=32, sources=[source])
modes = mp.Harminv(mp.Ez, mp.Vector3(-0.2, 0.1), 0.7, 0.3)
simulation.run(mp.after_sources(modes), until_after_sources=30)
assert mp.count_processors() > 1
assert any(abs(mode.freq - 0.5**0.5) < 1e-3 for mode in modes.modes)
print("RIGHT")
