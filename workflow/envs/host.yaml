# Empty on purpose. Given an environment without Python, Snakemake runs a script with its own
# interpreter, which is the one that has simulflow installed.
channels: [conda-forge]
dependencies: []
