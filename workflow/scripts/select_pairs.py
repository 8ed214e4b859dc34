from simulflow.workflow.job import run_job
from simulflow.workflow.parameters import SelectPairsParameters

snakemake: object

with run_job(snakemake, SelectPairsParameters) as job:
    from simulflow.base.tables import read_row_groups
    from simulflow.corpus.held_out import read_keys
    from simulflow.corpus.selection import select_pairs

    held_out, part_paths = job.parameters.held_out, job.list_inputs("parts")
    parts_by_entry = {
        name: [path for path in part_paths if path.parent.name == name]
        for name in job.parameters.entry_names
    }
    select_pairs(
        parts_by_entry,
        read_keys(held_out.ensure_keys_file()),
        job.parameters.languages,
        job.parameters.filters,
        job.get_output("candidates"),
        job.get_output("rejected"),
    )
    unfiltered_pairs = read_row_groups(part_paths, ["source", "target"])
    held_out.write_screening_record(unfiltered_pairs, job.get_output("screening_record"))
