# Five methods on the twisted normal up to 250 parameters, on three tables. Each run needs about 5 GB.
#   abcopula sweep 04 grids/comparison.yaml --out output/comparison
dimensions: [2, 10, 50, 100, 250]
seed: [1, 2, 3]
