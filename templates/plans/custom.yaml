# Your own torch model and data set, from the file named by --model. See docs/own-model.md.
version: 1
task: custom

rounds: 10            # Exchanges of training, after the survey in round 0.
min_sites: 2          # No round is merged from fewer.
deadline: 7d          # After this a site is shown as overdue.
encryption: paillier  # hpke is much faster for a model of over 100,000 weights.
seed: 0               # For the initial weights; never for noise.

privacy:              # Write `privacy: off` to train without noise; each site must then allow it.
  epsilon: 3          # For the whole plan.
  delta: 1.0e-5

unit: record          # What one item of the data set is, in the ledger's words, such as "depth sample".
options: {}           # Keyword arguments for the model file's model(), dataset() and loss().

training:
  batch: 128          # Records a step; under privacy, on average.
  epochs: 2           # Each round.
  optimizer: adam     # Or sgd. Each site keeps its optimiser's state between rounds.
  learning_rate: 0.005
  decay: 0.3          # The last round's learning rate, relative to the first's.
  momentum: 0.9
  weight_decay: 0
  clip: 1             # Under privacy, the largest norm of one record's gradient.
  validation: 0.1     # The share of each site's records held out for its validation loss.

  # See docs/strategies.md for these.
  strategy: fedavg    # Or fedprox, scaffold, fedsgd, moon, fedadam, fedbn.
  keep: 1             # Pruning: the largest share of the weights that one bundle carries.
  bits: 32            # Or 16.
  range: 64           # A site refuses to send a weight that moved further than this in a round.
