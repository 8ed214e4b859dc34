from simulflow.workflow.job import run_job
from simulflow.workflow.parameters import TeacherParameters

snakemake: object

with run_job(snakemake, TeacherParameters) as job:
    from simulflow.base.tables import read_table
    from simulflow.experiment.distil import build_offline_translator
    from simulflow.experiment.evaluated import EvaluatedSystem
    from simulflow.style.stage import retune_style_model

    dev = read_table(job.get_input("dev")).to_pydict()
    backend = EvaluatedSystem(job.parameters.system, job.list_inputs("teacher")).load_backend()
    teacher = build_offline_translator(backend, job.parameters.beam_size)
    translations = teacher.translate_lines(dev["source"])
    retune_style_model(
        job.get_input("model"), translations, dev["interpretation"], job.get_output("model")
    )
