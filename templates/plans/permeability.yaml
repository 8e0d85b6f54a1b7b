# Permeability and the velocity field from segmented rock images, by the guided model.
# Most of its accuracy is physics: a tiny network corrects a cheap solution. See docs/permeability.md.
version: 1
task: permeability
architecture: guided  # Or msnet; for that, start from the sca2024 template.

rounds: 5             # Exchanges of training, after the survey in round 0.
min_sites: 2          # No round is merged from fewer.
deadline: 7d          # After this a site is shown as overdue.
encryption: paillier
seed: 0               # For the initial weights; never for noise.

privacy:              # Protects each rock volume. `privacy: off` needs every site's consent.
  epsilon: 3          # For the whole plan.
  delta: 1.0e-5

flow:                 # How every velocity field must have been solved, with fixed pressures at both ends.
  axis: 0
  sides: wall         # Or periodic, as in LBPM.
  remove_isolated: true

gates:                # A sample that fails is left out of training; it can still be predicted.
  min_porosity: 0.10
  percolates: true
  max_crossover_saturation: null  # The study's resolution gate was 0.40.

training:
  batch: 64           # Samples a step; under privacy, on average.
  epochs: 10          # Each round.
  optimizer: sgd      # Or adam.
  learning_rate: 0.06
  decay: 0.2          # The last round's learning rate, relative to the first's.
  momentum: 0.7
  clip: 0.5           # Under privacy, the largest norm of one sample's gradient.
  validation: 0.1     # The share of each site's samples held out for its validation loss.
  strategy: fedavg    # See docs/strategies.md.
