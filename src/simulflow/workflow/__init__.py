"""Planning, caching and job management for the Snakemake rules in workflow/."""
