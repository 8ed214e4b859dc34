include: "speech.smk"


rule try_settings:
    """Stream and score the dev set with a shard of the system's sweep."""
    input:
        **build_speech_inputs(lambda w: "dev"),
        files=lambda w: (
            list_network_files(w.system) + list_extra_files(w.system)
            if plan.has_network(w.system)
            else require_user_files(plan.list_recorded_files(w.system, "dev"))
        ),
        dev=lambda w: get_dev_table(w.system),
        images=lambda w: list_image_files(not plan.list_adaptations(w.system)),
        paraphrases=lambda w: (
            rules.credits.output.table if "meteor_para" in cfg.systems[w.system].budget else []
        ),
    output:
        trials=f"{RESULTS}/tuning/{{system}}/{SHARD}.json",
    log:
        f"{LOGS}/try_settings/{{system}}/{SHARD}.log",
    conda:
        "../envs/host.yaml"
    threads: 1
    resources:
        **request_network_resources(),
        **request_gpus(count_gpus(cfg.evaluation.runtime)),
    params:
        **builder.bind("try_settings.py", builder.build_try_settings),
    script:
        "../scripts/try_settings.py"


rule tune:
    """Write the model directory, with the best decoding settings within the budget."""
    input:
        network=lambda w: list_network_files(w.system) + list_extra_files(w.system),
        segmenter=rules.segmenter.output if cfg.corpora else [],
        parts=lambda w: list_trial_files(w.system),
        metadata_marker=METADATA_MARKER,
    output:
        model=list_model_files(f"{RESULTS}/models/{{system}}"),
        tuning=get_tuning_file("{system}"),
    log:
        f"{LOGS}/tune/{{system}}.log",
    wildcard_constraints:
        system=match_any(filter(plan.has_network, cfg.systems)),
    localrule: True
    conda:
        "../envs/host.yaml"
    threads: 1
    resources:
        **request_resources(memory_mb=(1000, 4), minutes=(10, 0.1)),
    params:
        **builder.bind("tune.py", builder.build_tune),
    script:
        "../scripts/tune.py"


# A system without a network gets only tuning.json, with the settings of its stabilisers.
use rule tune as tune_outside with:
    input:
        network=[],
        segmenter=[],
        parts=lambda w: list_trial_files(w.system),
        metadata_marker=METADATA_MARKER,
    output:
        tuning=get_tuning_file("{system}"),
    log:
        f"{LOGS}/tune_outside/{{system}}.log",
    wildcard_constraints:
        system=match_any(name for name in cfg.systems if not plan.has_network(name)),


rule stream:
    """Feed a shard of a test set to a system, word by word."""
    input:
        **build_speech_inputs(lambda w: w.test),
        files=lambda w: (
            list_model_files(f"{RESULTS}/models/{w.system}")
            if plan.has_network(w.system)
            else require_user_files(plan.list_recorded_files(w.system, w.test))
        ),
        tuning=get_tuning_file("{system}"),
        first_tuning=lambda w: get_tuning_file(cfg.systems[w.system].first_seed_run),
        test=rules.read_test_set.output.table,
        images=list_image_files(),
    output:
        part=f"{RESULTS}/streams/{{system}}/{{test}}/{SHARD}.jsonl",
    log:
        f"{LOGS}/stream/{{system}}/{{test}}/{SHARD}.log",
    conda:
        "../envs/host.yaml"
    threads: 1
    resources:
        **request_network_resources(),
        **request_gpus(count_gpus(cfg.evaluation.runtime)),
    params:
        **builder.bind("stream.py", builder.build_stream),
    script:
        "../scripts/stream.py"


rule credits:
    """Select the paraphrases that meteor_para counts as matches."""
    input:
        table=expand(rules.paraphrases.output.table, kind="target")[0],
    output:
        table=f"{RESULTS}/paraphrases/credits.parquet",
    log:
        f"{LOGS}/credits.log",
    conda:
        "../envs/host.yaml"
    threads: 1
    resources:
        **request_resources(memory_mb=(1500, 0.5), minutes=(10, 0.1)),
    params:
        **builder.bind("credits.py"),
    script:
        "../scripts/credits.py"


rule score:
    """Merge the shards into trace files, and score them."""
    input:
        **build_speech_inputs(lambda w: w.test),
        parts=expand_shards(rules.stream.output.part),
        test=rules.read_test_set.output.table,
        images=list_image_files(),
        paraphrases=rules.credits.output.table if cfg.needs_paraphrases else [],
    output:
        traces=directory(f"{RESULTS}/traces/{{system}}/{{test}}"),
        scores=f"{RESULTS}/scores/{{system}}/{{test}}.json",
        statistics=f"{RESULTS}/scores/{{system}}/{{test}}.safetensors",
    log:
        f"{LOGS}/score/{{system}}/{{test}}.log",
    localrule: True
    conda:
        "../envs/host.yaml"
    threads: 1
    resources:
        **request_resources(memory_mb=(2000, 1), minutes=(10, 0.1)),
    params:
        **builder.bind("score.py", builder.build_score),
    script:
        "../scripts/score.py"
