# fairseq cannot be imported on the Python that Snakemake needs. For GPUs, create an environment
# with a CUDA build of pytorch, and name it as resources.fairseq_environment.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.10
  - fairseq=0.12.3
  - pytorch=*=cpu*
