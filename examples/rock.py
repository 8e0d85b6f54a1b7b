"""Characterise a rock, your own or a generated one, and solve the flow through it.

python examples/rock.py [IMAGE PORE_LABEL]
"""

import sys

from fedrock.rock.characterize import characterize
from fedrock.rock.fields import millidarcy
from fedrock.rock.flow import solve
from fedrock.rock.generate import generate
from fedrock.rock.section import RockSection
from fedrock.rock.volumes import read_volume

if sys.argv[1:]:
    volume = read_volume(sys.argv[1], RockSection(pore_label=sys.argv[2:] or None))
    pore, microns = volume.pore, volume.voxel_length
else:
    pore, microns = generate("spheres", 48, porosity=0.25, seed=0), 2.0

found = characterize(pore)
print(f"porosity {found.porosity:.3f}, largest inscribed radius {found.max_inscribed_radius:.1f} voxels")
print(f"Euler number {found.euler_characteristic}, crossover saturation {found.crossover_saturation:.2f}")

permeability = solve(pore).record.permeability
print(
    f"permeability {permeability:.4g} voxel²"
    + (f", {millidarcy(permeability, microns):.0f} mD" if microns else "")
)
