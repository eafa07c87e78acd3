# How far does the prior move the answer?
#   abcopula sweep 01 grids/socks_priors.yaml --out output/socks
prior_mean: [20, 30, 60]
prior_sd: [10, 15, 30]
