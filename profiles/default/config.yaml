# Snakemake loads this file by itself, and its settings override those of --profile.
__use_yte__: true
__definitions__:
  - import os
  - import sys
# On a cluster, "all" would cap every job's threads at the login node's cores.
?if not (os.getenv("SNAKEMAKE_PROFILE") or any(a.startswith("--profile") for a in sys.argv)):
  cores: all
  # Rerun jobs that Ctrl-C interrupted. On a cluster they might still be running.
  rerun-incomplete: true
# "code" is left out, because it compares a script's timestamp. Each rule has a fingerprint of its
# code in its params, so a checkout that only changes timestamps reruns nothing.
rerun-triggers: [mtime, params, input, software-env]
# The default scheduler starts an ILP solver each time that it selects jobs.
scheduler: greedy
