rule recognise:
    """Stream a shard of a set's talks through the recogniser. All cascades share the result."""
    input:
        audio=lambda w: require_user_files([cfg.held_out_sets[w.test].audio]),
        segments=lambda w: require_user_files(list_segment_files(w.test)),
        download=lambda w: list_hub_records(plan.get_recogniser_name(w.listener)),
        metadata_marker=METADATA_MARKER,
    output:
        part=f"{RESULTS}/recognised/{{listener}}/{{test}}/{SHARD}.jsonl",
    log:
        f"{LOGS}/recognise/{{listener}}/{{test}}/{SHARD}.log",
    wildcard_constraints:
        listener=match_any([SHARED_TRANSCRIPT, *plan.recogniser_systems]),
    conda:
        "../envs/host.yaml"
    threads: 1
    resources:
        **request_resources(memory_mb=(10000, 0), minutes=(240, 0)),
        **request_gpus(count_gpus(cfg.speech.runtime)),
    params:
        **builder.bind("recognise.py", builder.build_recognise),
    script:
        "../scripts/recognise.py"
