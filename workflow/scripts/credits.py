from simulflow.workflow.job import run_job
from simulflow.workflow.parameters import RuleParameters

snakemake: object

with run_job(snakemake, RuleParameters) as job:
    from simulflow.metrics.paraphrase_matches import write_meteor_paraphrases

    write_meteor_paraphrases(job.get_input("table"), job.get_output("table"))
