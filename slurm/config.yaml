# snakemake --profile slurm. See docs/cluster.md.

# Your site's settings: remove the "#" from those that you need.
default-resources:
  # slurm_account: "'my-account'"
  # slurm_partition: "'cpu'" # for jobs without a GPU; if unset, the cluster's default
  gpu_partition: "'gpu'" # for jobs that ask for a GPU
  mem_mb: 2000
  runtime: 30

executor: slurm
jobs: 50
cores: 256
local-cores: 2
# A job that is cancelled, pre-empted or out of time or memory is tried again with twice the
# memory and time. Training resumes from its checkpoint.
retries: 3
latency-wait: 60
# The alternative, sacct, needs accounting and misses cancelled jobs. Use it only if jobs go to
# another cluster than the login node's.
slurm-status-command: squeue
slurm-init-seconds-before-status-checks: 5
seconds-between-status-checks: 5
