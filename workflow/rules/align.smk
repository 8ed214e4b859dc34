rule train_aligner:
    """Train the word aligner of a corpus."""
    input:
        pairs=f"{RESULTS}/corpus/{{corpus_id}}/candidates.parquet",
    output:
        aligner=f"{RESULTS}/corpus/{{corpus_id}}/aligner.safetensors",
    log:
        f"{LOGS}/train_aligner/{{corpus_id}}.log",
    conda:
        "../envs/host.yaml"
    threads: cfg.resources.threads
    resources:
        **request_resources(memory_mb=(2000, 12), minutes=(10, 0.1)),
    params:
        **builder.bind("train_aligner.py", builder.build_alignment),
    script:
        "../scripts/train_aligner.py"


rule apply_aligner:
    """Align the words of a shard, and compute each pair's alignment score."""
    input:
        aligner=lambda w: expand(
            rules.train_aligner.output.aligner, corpus_id=get_corpus_id(w).aligner_corpus
        )[0],
        pairs=rules.train_aligner.input.pairs,
    output:
        part=f"{RESULTS}/corpus/{{corpus_id}}/aligned/{SHARD}.parquet",
    log:
        f"{LOGS}/apply_aligner/{{corpus_id}}/{SHARD}.log",
    conda:
        "../envs/host.yaml"
    threads: 1
    resources:
        **request_resources(memory_mb=(2000, 2), minutes=(10, 0.05)),
    params:
        **builder.bind("apply_aligner.py"),
    script:
        "../scripts/apply_aligner.py"


rule finish_cleaning:
    """Merge the aligned shards, and drop pairs that are not translations of each other."""
    input:
        parts=expand_shards(rules.apply_aligner.output.part),
        filtered_out=rules.select_pairs.output.rejected,
        links=lambda w: require_user_files(plan.get_link_files(get_corpus_id(w)).values()),
        raw=lambda w: expand(
            rules.read_corpus.output.table,
            corpus_id=w.corpus_id,
            entry=plan.get_link_files(get_corpus_id(w)),
        ),
    output:
        clean=f"{RESULTS}/corpus/{{corpus_id}}/clean.parquet",
        rejected=f"{RESULTS}/corpus/{{corpus_id}}/rejected.parquet",
        statistics=f"{RESULTS}/corpus/{{corpus_id}}/cleaning.json",
    log:
        f"{LOGS}/finish_cleaning/{{corpus_id}}.log",
    wildcard_constraints:
        corpus_id=match_any(plan.cleaned_corpora),
    conda:
        "../envs/host.yaml"
    threads: cfg.resources.threads
    resources:
        **request_resources(memory_mb=(3000, 3), minutes=(10, 0.5)),
    params:
        **builder.bind("finish_cleaning.py", builder.build_finish_cleaning),
    script:
        "../scripts/finish_cleaning.py"


rule finish_realigning:
    """Merge the aligned shards of a rewritten corpus or of adaptation data."""
    input:
        parts=expand_shards(rules.apply_aligner.output.part),
    output:
        clean=f"{RESULTS}/corpus/{{corpus_id}}/clean.parquet",
    log:
        f"{LOGS}/finish_realigning/{{corpus_id}}.log",
    wildcard_constraints:
        corpus_id=match_any(c for c in plan.corpus_ids.values() if c.parent or c.origin == "adapt"),
    conda:
        "../envs/host.yaml"
    threads: 2 if cfg.alignment.engine == "fast_align" else 1
    resources:
        **request_resources(memory_mb=(2000, 3), minutes=(10, 0.5)),
    params:
        **builder.bind("finish_realigning.py", builder.build_alignment),
    script:
        "../scripts/finish_realigning.py"
