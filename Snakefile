# From raw parallel text to results/<experiment>/report.html. The settings are in config/.
from simulflow.workflow.project import RULES_DIRECTORY

# Snakemake would merge this file with one given by --configfile, so it is only the fallback.
if not workflow.overwrite_configfiles:

    configfile: "config/config.yaml"


include: RULES_DIRECTORY / "common.smk"
include: RULES_DIRECTORY / "corpus.smk"
include: RULES_DIRECTORY / "align.smk"
include: RULES_DIRECTORY / "paraphrase.smk"
include: RULES_DIRECTORY / "style.smk"
include: RULES_DIRECTORY / "training.smk"
include: RULES_DIRECTORY / "evaluation.smk"
include: RULES_DIRECTORY / "report.smk"


rule all:
    default_target: True
    input:
        rules.report.output,
