MountainCar-v0:
  n_timesteps: 100000
  policy: linear
  # Any argument of GreedyGQAgent can follow.
  gamma: 0.99
