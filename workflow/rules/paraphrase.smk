rule extract_phrases:
    """Extract the phrase pairs, or patterns, whose first source word is in a shard."""
    input:
        corpus=f"{RESULTS}/corpus/{{corpus_id}}/clean.parquet",
    output:
        part=f"{RESULTS}/paraphrases/{{table}}/{{corpus_id}}/{SHARD}.parquet",
    log:
        f"{LOGS}/extract_phrases/{{table}}/{{corpus_id}}/{SHARD}.log",
    conda:
        "../envs/host.yaml"
    threads: cfg.resources.threads
    resources:
        **request_resources(memory_mb=(2000, 8), minutes=(10, 0.1)),
    params:
        **builder.bind("extract_phrases.py", builder.build_extract_phrases),
    script:
        "../scripts/extract_phrases.py"


rule phrase_table:
    """Merge the shards, and compute the translation probabilities."""
    input:
        parts=expand_shards(rules.extract_phrases.output.part),
        corpus=rules.extract_phrases.input.corpus,
    output:
        table=f"{RESULTS}/paraphrases/{{table}}/{{corpus_id}}.parquet",
        sentences=f"{RESULTS}/paraphrases/{{table}}/{{corpus_id}}.parquet.sentences",
    log:
        f"{LOGS}/phrase_table/{{table}}/{{corpus_id}}.log",
    conda:
        "../envs/host.yaml"
    threads: 1
    resources:
        **request_resources(memory_mb=(1500, 1.5), minutes=(10, 0.02)),
    params:
        **builder.bind("phrase_table.py"),
    script:
        "../scripts/phrase_table.py"


rule paraphrases:
    """Build a paraphrase table by pivoting through the source and the pivot languages."""
    input:
        tables=lambda w: expand(
            rules.phrase_table.output.table, **plan.get_phrase_table_wildcards(w.kind)
        ),
        sentences=lambda w: expand(
            rules.phrase_table.output.sentences, **plan.get_phrase_table_wildcards(w.kind)
        ),
        ratings=lambda w: require_user_files(plan.list_rating_files(w.kind)),
    output:
        table=f"{RESULTS}/paraphrases/{{kind}}.parquet",
        context=directory(f"{RESULTS}/paraphrases/{{kind}}.parquet.context"),
    log:
        f"{LOGS}/paraphrases/{{kind}}.log",
    wildcard_constraints:
        kind="target|source|patterns",
    conda:
        "../envs/host.yaml"
    threads: cfg.resources.threads
    resources:
        **request_resources(memory_mb=(4000, 1), minutes=(10, 0.02)),
    params:
        **builder.bind("paraphrases.py", builder.build_paraphrases),
    script:
        "../scripts/paraphrases.py"


rule export_table:
    """On request, write a phrase table as .moses, or a paraphrase table as .ppdb."""
    input:
        table=f"{RESULTS}/paraphrases/{{name}}.parquet",
    output:
        export=f"{RESULTS}/paraphrases/{{name}}.{{format}}",
    log:
        f"{LOGS}/export_table/{{name}}.{{format}}.log",
    wildcard_constraints:
        format="moses|ppdb",
    conda:
        "../envs/host.yaml"
    threads: 1
    resources:
        **request_resources(memory_mb=(1500, 0.1), minutes=(10, 0.02)),
    params:
        **builder.bind("export_table.py"),
    script:
        "../scripts/export_table.py"


rule augment:
    """Paraphrase one phrase in a share of the sources."""
    input:
        corpus=f"{RESULTS}/corpus/{{corpus_id}}/clean.parquet",
        table=expand(rules.paraphrases.output.table, kind="source")[0],
    output:
        part=f"{RESULTS}/corpus/{{corpus_id}}+paraphrased-{{share}}/rewritten/{SHARD}.parquet",
    log:
        f"{LOGS}/augment/{{corpus_id}}-{{share}}/{SHARD}.log",
    wildcard_constraints:
        share=r"[\d.e-]+",
    conda:
        "../envs/host.yaml"
    threads: 1
    resources:
        **request_resources(memory_mb=(2000, 0.5), minutes=(10, 0.1)),
    params:
        **builder.bind("augment.py", builder.build_augment),
    script:
        "../scripts/augment.py"
