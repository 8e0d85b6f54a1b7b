# Boosted trees that predict porosity, or another curve, from well logs. See docs/well-logs.md.
version: 1
task: well-logs

rounds: 9             # Exchanges of training after the survey: ten in all, calibration included.
min_sites: 2          # No round is merged from fewer.
deadline: 7d          # After this a site is shown as overdue.
encryption: paillier
seed: 0               # For the trees' random splits; never for noise.

privacy:              # Write `privacy: off` to train without noise; each site must then allow it.
  epsilon: 3          # For the whole plan, and for one depth sample.
  delta: 1.0e-5
  noise: local        # With `shared` each site adds only its share, and relies on the others to add theirs.

label: PHIF           # Any curve below, such as SW.
features: [DTC, DTS, CALI, DEN, DENC, GR, NEU, PEF, RDEP, RMED]
drop: []              # Features to leave out, such as [DEN, DENC].
interval: 0.9         # The share of true values that `lower` and `upper` should enclose.

trees:
  splits: random      # Or histogram: the server picks each split, and a tree takes `depth` rounds.
  depth: 6
  per_round: 24       # Trees a round, with random splits.
  bins: 32            # Candidate cuts a feature, with histogram splits.
  link: auto          # Logistic for a label whose range is [0, 1], otherwise identity.

# A range is public: take it from physics, never from the data. Of a curve's names, the first that a file
# has is used. Sites add their own aliases in site.yaml. `classes` are the limits of low and high, for F1.
curves:
  DTC: {unit: us/ft, range: [40, 200], aliases: [DT, AC, DTCO, DTP, DT4P, SONIC, VP]}
  DTS: {unit: us/ft, range: [60, 400], aliases: [DTSM, ACS, DT4S, DTSH, VS]}
  CALI: {unit: in, range: [4, 20], aliases: [CAL, HCAL, CALIPER, DLCL]}
  DEN: {unit: g/cm3, range: [1, 3.3], aliases: [RHOB, RHOZ, ZDEN, DENS, DENSITY, DLDN]}
  DENC: {unit: g/cm3, range: [-0.5, 0.5], aliases: [DRHO, HDRA, ZCOR, DCOR, DLDC]}
  GR: {unit: API, range: [0, 300], aliases: [GRC, SGR, ECGR, GAMMA, GAMMA_RAY, GAMN, GSGR]}
  NEU: {unit: v/v, range: [-0.15, 0.8], aliases: [NPHI, TNPH, NPOR, CNC, PHIN, NCNPL]}
  PEF: {unit: b/e, range: [0, 16], aliases: [PE, PEFZ, DLPE]}
  RDEP: {unit: ohm.m, range: [0.1, 100000], log: true, aliases: [RT, ILD, RD, LLD, RESD, RILD, AT90, IDID]}
  RMED: {unit: ohm.m, range: [0.1, 100000], log: true, aliases: [ILM, RM, LLS, RESM, RILM, AT30, IDIM]}
  PHIF: {unit: v/v, range: [0, 0.5], classes: [0.10, 0.18], aliases: [PHIT, PHIE, PHI, POR, POROSITY, CPOR]}
  SW: {unit: v/v, range: [0, 1], aliases: [SWT, SWE]}
  VSH: {unit: v/v, range: [0, 1], aliases: [VCL, VSHALE, VCLAY]}
