# The study of Chang et al., SCA2024-1036: MS-Net, FedAvg, 10 rounds of 10 epochs, no noise.
# See docs/permeability.md. For new work the permeability template is far more accurate.
version: 1
task: permeability
architecture: msnet
msnet:
  scales: 4
  filters: 4          # 7,563,124 weights. MS-Net's own paper has 2, for 1,894,156.
  variance_floor: 1.0e-3  # A sample's error is divided by its field's variance, or by this if that is less.

rounds: 10            # Exchanges of training, after the survey in round 0.
min_sites: 2          # No round is merged from fewer.
deadline: 14d         # After this a site is shown as overdue.
encryption: hpke      # Paillier would take too long for so many weights. The sum is masked either way.
seed: 0               # For the initial weights, which all sites share.

privacy: off          # Each site must join with --allow-no-privacy.

flow:                 # How every velocity field must have been solved, with fixed pressures at both ends.
  axis: 0
  sides: wall         # Or periodic, for fields that LBPM has already solved with the study's input.db.
  remove_isolated: true

gates:                # A sample that fails is left out of training; it can still be predicted.
  min_porosity: 0.10
  percolates: true
  max_crossover_saturation: 0.40  # Water left where drainage reaches a radius of 3 voxels.
  inlet: false        # Drained as LBPM does.

training:
  batch: 5            # Samples a step; large ones are accumulated one at a time.
  epochs: 10          # Each round.
  optimizer: adam
  learning_rate: 1.0e-5
  validation: 0.1     # The share of each site's samples held out for its validation loss.
  strategy: fedavg    # See docs/strategies.md.
