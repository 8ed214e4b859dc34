SCREENING_RECORD = f"{RESULTS}/corpus/{{corpus_id}}/screened.safetensors"


rule demo_corpus:
    """Generate the synthetic corpus."""
    output:
        files=[f"{DEMO_DIRECTORY}/{name}" for name in DEMO_FILENAMES],
    log:
        f"{DEMO_DIRECTORY}/generation.log",
    localrule: True
    conda:
        "../envs/host.yaml"
    threads: 1
    resources:
        **request_resources(memory_mb=(1000, 4), minutes=(10, 0.1)),
    params:
        **builder.bind("demo_corpus.py"),
    script:
        "../scripts/demo_corpus.py"


rule download:
    """Download a file on the login node, since compute nodes may have no network."""
    output:
        file="resources/downloads/{key}",
    log:
        "resources/logs/{key}.log",
    localrule: True
    conda:
        "../envs/host.yaml"
    threads: 1
    resources:
        **request_resources(memory_mb=(1000, 4), minutes=(10, 0.1)),
    params:
        specification=builder.specify_download,
    script:
        "../scripts/download.py"


rule download_model:
    """Download a model from the Hugging Face hub on the login node."""
    output:
        record=f"{HUB_RECORDS}/{{name}}.json",
    log:
        "resources/logs/hub/{name}.log",
    localrule: True
    conda:
        "../envs/host.yaml"
    threads: 1
    resources:
        **request_resources(memory_mb=(1000, 4), minutes=(60, 0)),
    params:
        name=lambda w: w.name,  # Snakemake would repeat existing downloads if this were removed.
    script:
        "../scripts/download_model.py"


rule read_test_set:
    """Convert the dev set or a test set to a table, keeping every line."""
    input:
        files=lambda w: require_user_files(cfg.held_out_sets[w.test].files),
        metadata_marker=METADATA_MARKER,
    output:
        table=f"{RESULTS}/sets/{{test}}.parquet",
    log:
        f"{LOGS}/read_test_set/{{test}}.log",
    localrule: True
    conda:
        "../envs/host.yaml"
    threads: 1
    resources:
        **request_resources(memory_mb=(1000, 4), minutes=(10, 0.1)),
    params:
        **builder.bind("read_test_set.py", builder.build_read_test_set),
    script:
        "../scripts/read_test_set.py"


rule sets_ready:
    """Wait for the held-out sets' files. It always reruns, and so does each job that needs it."""
    input:
        files=lambda w: require_user_files(
            file for entry in cfg.held_out_sets.values() for file in entry.files
        ),
    output:
        touch(SETS_READY),
    params:
        nonce=uuid.uuid4().hex,


rule read_corpus:
    """Convert a corpus in any format to a table."""
    input:
        files=lambda w: require_user_files(plan.get_corpus_entries(get_corpus_id(w))[w.entry].files),
        metadata_marker=METADATA_MARKER,
    output:
        table=f"{RESULTS}/corpus/{{corpus_id}}/raw/{{entry}}.parquet",
    log:
        f"{LOGS}/read_corpus/{{corpus_id}}/{{entry}}.log",
    conda:
        "../envs/host.yaml"
    threads: 1
    resources:
        **request_resources(memory_mb=(1500, 0.1), minutes=(10, 0.02)),
    params:
        **builder.bind("read_corpus.py", builder.build_read_corpus),
    script:
        "../scripts/read_corpus.py"


rule spellings:
    """Count each word's capitalisations, to restore the case of lower-cased corpora."""
    input:
        corpora=expand(
            rules.read_corpus.output.table, corpus_id=MAIN_CORPUS, entry=plan.cased_entry_names
        ),
    output:
        spellings=f"{RESULTS}/corpus/{MAIN_CORPUS}/spellings.json",
    log:
        f"{LOGS}/spellings.log",
    conda:
        "../envs/host.yaml"
    threads: 1
    resources:
        **request_resources(memory_mb=(3000, 0), minutes=(15, 0)),
    params:
        **builder.bind("spellings.py"),
    script:
        "../scripts/spellings.py"


rule score_pairs:
    """Normalise a shard of the pairs, and compute the features that the filters use."""
    input:
        raw=rules.read_corpus.output.table,
        spellings=lambda w: (
            rules.spellings.output
            if get_corpus_id(w) == MAIN_CORPUS and w.entry not in plan.cased_entry_names
            else []
        ),
    output:
        part=f"{RESULTS}/corpus/{{corpus_id}}/scored/{{entry}}/{SHARD}.parquet",
    log:
        f"{LOGS}/score_pairs/{{corpus_id}}/{{entry}}/{SHARD}.log",
    conda:
        "../envs/host.yaml"
    threads: 1
    resources:
        **request_resources(memory_mb=(1500, 0.1), minutes=(10, 0.1)),
    params:
        **builder.bind("score_pairs.py", builder.build_score_pairs),
    script:
        "../scripts/score_pairs.py"


rule select_pairs:
    """Apply the filters' thresholds, and remove duplicates and held-out sentences."""
    input:
        parts=lambda w: expand_shards(
            rules.score_pairs.output.part,
            corpus_id=w.corpus_id,
            entry=plan.get_corpus_entries(get_corpus_id(w)),
        ),
        sets_ready=depend_on_held_out(plan.corpus_held_out, SCREENING_RECORD),
    output:
        candidates=f"{RESULTS}/corpus/{{corpus_id}}/candidates.parquet",
        rejected=f"{RESULTS}/corpus/{{corpus_id}}/filtered-out.parquet",
        screening_record=SCREENING_RECORD,
    log:
        f"{LOGS}/select_pairs/{{corpus_id}}.log",
    wildcard_constraints:
        corpus_id=match_any(plan.cleaned_corpora),
    conda:
        "../envs/host.yaml"
    threads: 1
    resources:
        **request_resources(memory_mb=(1500, 0.5), minutes=(10, 0.02)),
    params:
        **builder.bind("select_pairs.py", builder.build_select_pairs),
    script:
        "../scripts/select_pairs.py"


rule gather_rewritten:
    """Merge the shards of a distilled, restyled or paraphrased corpus."""
    input:
        corpus=lambda w: f"{RESULTS}/corpus/{get_corpus_id(w).parent}/clean.parquet",
        parts=expand_shards(f"{RESULTS}/corpus/{{corpus_id}}/rewritten/{SHARD}.parquet"),
        sets_ready=depend_on_held_out(plan.corpus_held_out, SCREENING_RECORD),
    output:
        candidates=f"{RESULTS}/corpus/{{corpus_id}}/candidates.parquet",
        screening_record=SCREENING_RECORD,
    log:
        f"{LOGS}/gather_rewritten/{{corpus_id}}.log",
    wildcard_constraints:
        corpus_id=match_any(corpus_id for corpus_id in plan.corpus_ids.values() if corpus_id.parent),
    conda:
        "../envs/host.yaml"
    threads: 1
    resources:
        **request_resources(memory_mb=(1500, 0.2), minutes=(10, 0.02)),
    params:
        **builder.bind("gather_rewritten.py", builder.build_gather_rewritten),
    script:
        "../scripts/gather_rewritten.py"
