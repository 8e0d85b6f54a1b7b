# Porosity from well logs with the network in model.py. The custom template explains each key.
version: 1
task: custom
rounds: 10
encryption: paillier

privacy:
  epsilon: 3
  delta: 1.0e-5

unit: depth sample
options:
  hidden: 32

training:
  batch: 512
  epochs: 2
  optimizer: adam
  learning_rate: 0.02
  decay: 0.3
  clip: 1
