rule report:
    """Write the tables of scores and the report, and delete stale results."""
    input:
        scores=expand_scored(rules.score.output.scores),
        statistics=expand_scored(rules.score.output.statistics),
        traces=expand_scored(rules.score.output.traces),
        tuning=list(map(get_tuning_file, cfg.systems)),
        histories=expand(rules.train.output.history, system=plan.trained_run_names),
        cleaning=expand(rules.finish_cleaning.output.statistics, corpus_id=plan.cleaned_corpora),
        paraphrases=expand(
            rules.paraphrases.output.table,
            kind=["target", "patterns"] if cfg.needs_paraphrases else [],
        ),
        style=rules.learn_style.output if cfg.style else [],
        restyled=expand_shards(rules.restyle.output.statistics, corpus_id=plan.corpora_to_restyle),
        profiled_tests=expand(rules.read_test_set.output.table, test=plan.profiled_tests),
        images=rules.image_table.output[-1:] if plan.image_entries else [],
    output:
        page=report(f"{RESULTS}/report.html", category="Results"),
        table=report(f"{RESULTS}/scores.tsv", category="Results"),
        comparisons=report(f"{RESULTS}/comparisons.tsv", category="Results"),
        exports=directory(f"{RESULTS}/exports"),
    log:
        f"{LOGS}/report.log",
    localrule: True
    conda:
        "../envs/host.yaml"
    threads: 1
    resources:
        **request_resources(memory_mb=(2000, 1), minutes=(10, 0.05)),
    params:
        **builder.bind(
            "report.py",
            lambda w: builder.build_report(config, ownership.named_results, workflow.dag.jobs),
        ),
        # An interrupted job loses its outputs. If the config change that started it is reverted,
        # Snakemake has no other reason to restore them.
        is_complete=lambda w: all(
            map(
                os.path.exists,
                [*expand_scored(rules.score.output.scores), *map(get_tuning_file, cfg.systems)],
            )
        ),
    script:
        "../scripts/report.py"
