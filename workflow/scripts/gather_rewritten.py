from simulflow.workflow.job import run_job
from simulflow.workflow.parameters import ScreeningParameters

snakemake: object

with run_job(snakemake, ScreeningParameters) as job:
    from simulflow.base.tables import read_row_groups
    from simulflow.corpus.rewriting import merge_rewritten_shards

    held_out, part_paths = job.parameters.held_out, job.list_inputs("parts")
    merge_rewritten_shards(
        job.get_input("corpus"),
        part_paths,
        held_out.ensure_keys_file(),
        job.get_output("candidates"),
    )
    unfiltered_pairs = read_row_groups(part_paths, ["source", "target"])
    held_out.write_screening_record(unfiltered_pairs, job.get_output("screening_record"))
