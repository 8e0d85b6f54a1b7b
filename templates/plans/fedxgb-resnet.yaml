# Porosity from well logs and seismic: trees, a ResNet and a gate. See docs/fedxgb-resnet.md.
version: 1
task: fedxgb-resnet

rounds: 9             # After the survey. The last calibrates the intervals.
min_sites: 2          # No round is merged from fewer.
deadline: 7d          # After this a site is shown as overdue.
encryption: hpke      # Or paillier, which is slow for a large network.
seed: 0               # For the initial weights and the trees' random splits; never for noise.

privacy:              # Write `privacy: off` to train without noise; each site must then allow it.
  epsilon: 3          # For the whole plan, and for one depth sample or one patch.
  delta: 1.0e-5

label: PHIF
features: [DTC, DTS, CALI, DEN, GR, NEU, RDEP, YM]
drop: []              # Features to leave out.
interval: 0.9         # The share of true values that `lower` and `upper` should enclose.
fusion: inverse-variance  # Or fixed; or gated, whose gate takes a quarter of the rounds from the branches.

trees:                # As in docs/well-logs.md.
  depth: 6
  per_round: 24

# The paper's size is 128 by 128, width 64 and stages [2, 2, 2, 2], which is ResNet-18. Under privacy
# every weight gets noise, so a network that large needs far more patches than a few dozen wells give.
patch:
  samples: 32
  traces: 5
  interval_ms: 4      # Every survey is resampled to this.
resnet:
  width: 8            # Channels of the first stage; each later one doubles them.
  stages: [1, 1, 1]   # Residual blocks in each stage.
  dropout: 0.1
  align: false        # Procrustes alignment of each site's embedding with the global one.

training:             # Of the ResNet; the keys are those of docs/own-model.md.
  batch: 128
  epochs: 1
  learning_rate: 0.015
  decay: 0.3
  clip: 1
  strategy: fedavg    # fedbn swaps group norm for batch norm, and needs `privacy: off`.
  keep: 1             # With 0.24 and 16 bits the network's update is 8 times smaller.
  bits: 32

gate:                 # Only with `fusion: gated`.
  batch: 256
  epochs: 5
  learning_rate: 0.015
  decay: 0.5
  clip: 1

# A range is public: take it from physics, never from the data. Sites add their own aliases in site.yaml.
curves:
  DTC: {unit: us/ft, range: [40, 200], aliases: [DT, AC, DTCO, DTP, DT4P, SONIC, VP]}
  DTS: {unit: us/ft, range: [60, 400], aliases: [DTSM, ACS, DT4S, DTSH, VS]}
  CALI: {unit: in, range: [4, 20], aliases: [CAL, HCAL, CALIPER, DLCL]}
  DEN: {unit: g/cm3, range: [1, 3.3], aliases: [RHOB, RHOZ, ZDEN, DENS, DENSITY, DLDN]}
  GR: {unit: API, range: [0, 300], aliases: [GRC, SGR, ECGR, GAMMA, GAMMA_RAY, GAMN, GSGR]}
  NEU: {unit: v/v, range: [-0.15, 0.8], aliases: [NPHI, TNPH, NPOR, CNC, PHIN, NCNPL]}
  RDEP: {unit: ohm.m, range: [0.1, 100000], log: true, aliases: [RT, ILD, RD, LLD, RESD, RILD, AT90, IDID]}
  YM: {unit: GPa, range: [1, 300], log: true, aliases: [YME, YMOD, YOUNGS_MODULUS, E_DYN]}
  PHIF: {unit: v/v, range: [0, 0.5], classes: [0.10, 0.18], aliases: [PHIT, PHIE, PHI, POR, POROSITY, CPOR]}
