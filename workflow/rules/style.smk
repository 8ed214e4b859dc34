STYLE_SCREENING_RECORD = f"{RESULTS}/style/{{name}}.screened.safetensors"
ROUND_TRIP_SCREENING_RECORD = STYLE_SCREENING_RECORD.replace("{name}", "round-trips")
ADAPTATION_SCREENING_RECORD = SCREENING_RECORD.replace("{corpus_id}", "adapt-{system}")
STYLE_LANGUAGE_MODEL = cfg.style and cfg.style.language_model


rule read_style:
    """Read style pairs or transcripts, without sentences from the test sets."""
    input:
        files=lambda w: require_user_files(plan.style_data[w.name].files),
        sets_ready=depend_on_held_out(plan.style_held_out, STYLE_SCREENING_RECORD),
        metadata_marker=METADATA_MARKER,
    output:
        table=f"{RESULTS}/style/{{name}}.parquet",
        screening_record=STYLE_SCREENING_RECORD,
    log:
        f"{LOGS}/read_style/{{name}}.log",
    wildcard_constraints:
        name="pairs|tuning|transcripts",
    localrule: True
    conda:
        "../envs/host.yaml"
    threads: 1
    resources:
        **request_resources(memory_mb=(1500, 0.5), minutes=(10, 0.1)),
    params:
        **builder.bind("read_style.py", builder.build_read_style),
    script:
        "../scripts/read_style.py"


rule round_trip:
    """Translate transcripts to the source language and back, to pair each with a translation."""
    input:
        transcripts=f"{RESULTS}/style/transcripts.parquet",
        outward=lambda w: list_network_files(ROUND_TRIP_NETWORKS["out"]),
        back=lambda w: list_network_files(ROUND_TRIP_NETWORKS["back"]),
        sets_ready=depend_on_held_out(plan.style_held_out, ROUND_TRIP_SCREENING_RECORD),
    output:
        table=f"{RESULTS}/style/round-trips.parquet",
        screening_record=ROUND_TRIP_SCREENING_RECORD,
    log:
        f"{LOGS}/round_trip.log",
    conda:
        "../envs/host.yaml"
    threads: cfg.resources.threads
    resources:
        **request_resources(memory_mb=(3000, 4), minutes=(60, 1)),
    params:
        **builder.bind("round_trip.py", builder.build_round_trip),
    script:
        "../scripts/round_trip.py"


rule learn_style:
    """Learn how interpreters reword translations."""
    input:
        tables=expand(f"{RESULTS}/style/{{name}}.parquet", name=plan.style_tables),
        paraphrases=expand(rules.paraphrases.output.table, kind="target")[0],
        download=lambda w: list_hub_records(STYLE_LANGUAGE_MODEL) if STYLE_LANGUAGE_MODEL else [],
    output:
        model=f"{RESULTS}/style.json",
    log:
        f"{LOGS}/learn_style.log",
    conda:
        "../envs/host.yaml"
    threads: 1
    resources:
        **request_resources(memory_mb=(3000, 0.5), minutes=(30, 0.05)),
    params:
        **builder.bind("learn_style.py", builder.build_learn_style),
    script:
        "../scripts/learn_style.py"


rule retune_style:
    """Refit the rules' weights on a teacher's translations and the dev set's interpretations."""
    input:
        model=rules.learn_style.output.model,
        teacher=lambda w: list_network_files(w.system) if plan.has_network(w.system) else [],
        dev=lambda w: get_dev_table(w.system),
    output:
        model=f"{RESULTS}/style/distilled-{{system}}.json",
    log:
        f"{LOGS}/retune_style/{{system}}.log",
    conda:
        "../envs/host.yaml"
    threads: 1
    resources:
        **request_resources(memory_mb=(3000, 4), minutes=(30, 1)),
    params:
        **builder.bind("retune_style.py", builder.build_retune_style),
    script:
        "../scripts/retune_style.py"


rule restyle:
    """Rewrite targets into pseudo-interpretations."""
    input:
        model=lambda w: f"{RESULTS}/{plan.get_style_name(get_corpus_id(w))}.json",
        corpus=f"{RESULTS}/corpus/{{corpus_id}}/clean.parquet",
    output:
        part=f"{RESULTS}/corpus/{{corpus_id}}+style/rewritten/{SHARD}.parquet",
        statistics=f"{RESULTS}/corpus/{{corpus_id}}+style/rewritten/{SHARD}.json",
    log:
        f"{LOGS}/restyle/{{corpus_id}}/{SHARD}.log",
    conda:
        "../envs/host.yaml"
    threads: 1
    resources:
        **request_resources(memory_mb=(1500, 0.1), minutes=(10, 0.1)),
    params:
        **builder.bind("restyle.py", builder.build_restyle),
    script:
        "../scripts/restyle.py"


rule read_adaptation:
    """Read the real interpretations that a system is adapted to."""
    input:
        files=lambda w: require_user_files(plan.trained_systems[w.system].adapt.files),
        sets_ready=depend_on_held_out(plan.style_held_out, ADAPTATION_SCREENING_RECORD),
        metadata_marker=METADATA_MARKER,
    output:
        candidates=f"{RESULTS}/corpus/adapt-{{system}}/candidates.parquet",
        screening_record=ADAPTATION_SCREENING_RECORD,
    log:
        f"{LOGS}/read_adaptation/{{system}}.log",
    localrule: True
    conda:
        "../envs/host.yaml"
    threads: 1
    resources:
        **request_resources(memory_mb=(1500, 0.5), minutes=(10, 0.1)),
    params:
        **builder.bind("read_adaptation.py", builder.build_read_adaptation),
    script:
        "../scripts/read_adaptation.py"


rule dev_without:
    """Remove a system's adaptation data from its dev set."""
    input:
        dev=f"{RESULTS}/sets/dev.parquet",
        adaptation_data=lambda w: expand(
            rules.read_adaptation.output.candidates, system=plan.list_adaptations(w.system)
        ),
    output:
        table=f"{RESULTS}/sets/without/{{system}}.parquet",
    log:
        f"{LOGS}/dev_without/{{system}}.log",
    localrule: True
    conda:
        "../envs/host.yaml"
    threads: 1
    resources:
        **request_resources(memory_mb=(1500, 0.5), minutes=(10, 0.1)),
    params:
        **builder.bind("dev_without.py"),
    script:
        "../scripts/dev_without.py"
