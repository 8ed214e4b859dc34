include: "images.smk"


rule vocabulary:
    """Train one SentencePiece model for both languages."""
    input:
        corpus=f"{RESULTS}/corpus/{MAIN_CORPUS}/clean.parquet",
    output:
        vocabulary=f"{RESULTS}/{SENTENCEPIECE_FILENAME}",
    log:
        f"{LOGS}/vocabulary.log",
    conda:
        "../envs/host.yaml"
    threads: 1
    resources:
        **request_resources(memory_mb=(2000, 8), minutes=(10, 0.1)),
    params:
        **builder.bind("vocabulary.py", builder.build_vocabulary),
    script:
        "../scripts/vocabulary.py"


rule segmenter:
    """Train the sentence boundary model for unpunctuated input."""
    input:
        corpus=rules.vocabulary.input.corpus,
    output:
        segmenter=f"{RESULTS}/{SEGMENTER_FILENAME}",
    log:
        f"{LOGS}/segmenter.log",
    conda:
        "../envs/host.yaml"
    threads: 1
    resources:
        **request_resources(memory_mb=(3000, 0), minutes=(15, 0)),
    params:
        **builder.bind("segmenter.py"),
    script:
        "../scripts/segmenter.py"


rule examples:
    """Tokenise a corpus, and store the source prefix that each target token is aligned to."""
    input:
        corpus=f"{RESULTS}/corpus/{{corpus_id}}/clean.parquet",
        vocabulary=lambda w: get_vocabulary_file(plan.variants[w.variant].vocabulary_owner),
        images=lambda w: list_image_files(plan.variants[w.variant].has_images)[1:],
    output:
        examples=f"{RESULTS}/corpus/{{corpus_id}}/examples{{variant}}.safetensors",
    log:
        f"{LOGS}/examples/{{corpus_id}}{{variant}}.log",
    wildcard_constraints:
        variant=match_any(plan.variants),
    conda:
        "../envs/host.yaml"
    threads: 1
    resources:
        **request_resources(memory_mb=(1500, 3), minutes=(10, 0.1)),
    params:
        **builder.bind("examples.py", builder.build_examples),
    script:
        "../scripts/examples.py"


rule rescorers:
    """Fit the re-scorers of n-best lists."""
    input:
        corpus=rules.vocabulary.input.corpus,
        vocabulary=rules.vocabulary.output.vocabulary,
    output:
        rescorers=f"{RESULTS}/{RESCORERS_FILENAME}",
    log:
        f"{LOGS}/rescorers.log",
    conda:
        "../envs/host.yaml"
    threads: 1
    resources:
        **request_resources(memory_mb=(4000, 0), minutes=(20, 0)),
    params:
        **builder.bind("rescorers.py"),
    script:
        "../scripts/rescorers.py"


# The same for the vocabulary of a model directory that the user supplies.
use rule rescorers as folder_rescorers with:
    input:
        corpus=rules.vocabulary.input.corpus,
        vocabulary=lambda w: get_vocabulary_file(w.system),
    output:
        rescorers=f"{RESULTS}/rescorers/{{system}}/{RESCORERS_FILENAME}",
    log:
        f"{LOGS}/folder_rescorers/{{system}}.log",
    params:
        **builder.bind("rescorers.py", builder.build_folder_rescorers),


rule fairseq_environment:
    """Install fairseq on the login node, since compute nodes may have no network."""
    output:
        marker=f"resources/envs/fairseq-{compute_sha256(FAIRSEQ_ENVIRONMENT)[:12]}/ready.json",
    log:
        "resources/logs/fairseq_environment.log",
    localrule: True
    conda:
        "../envs/host.yaml"
    threads: 1
    resources:
        **request_resources(memory_mb=(4000, 0), minutes=(60, 0)),
    params:
        name=FAIRSEQ_ENVIRONMENT.name,  # Snakemake would reinstall if this were removed.
    script:
        "../scripts/fairseq_environment.py"


rule pretrained:
    """Write a model directory that refers to an exact revision of a pretrained model."""
    input:
        download=lambda w: list_hub_records(plan.pretrained_systems[w.system].huggingface),
        metadata_marker=METADATA_MARKER,
    output:
        model=[
            f"{RESULTS}/networks/{{system}}/{name}"
            for name in (MODEL_CONFIG_FILENAME, WEIGHTS_FILENAME, REFERENCE_FILENAME)
        ],
    log:
        f"{LOGS}/pretrained/{{system}}.log",
    wildcard_constraints:
        system=match_any(plan.pretrained_systems),
    localrule: True
    conda:
        "../envs/host.yaml"
    threads: 1
    resources:
        **request_resources(memory_mb=(2000, 0), minutes=(10, 0)),
    params:
        **builder.bind("pretrained.py", builder.build_pretrained),
    script:
        "../scripts/pretrained.py"


rule train:
    """Train a network. Its checkpoints are not outputs, because Snakemake would delete them."""
    input:
        examples=lambda w: expand(
            rules.examples.output.examples,
            corpus_id=plan.list_training_corpora(w.system),
            variant=plan.get_variant(w.system).suffix,
        ),
        vocabulary=lambda w: get_vocabulary_file(plan.get_vocabulary_owner(w.system)),
        initial_network=lambda w: [
            f for name in plan.list_initial_networks(w.system) for f in list_network_files(name)
        ],
        images=lambda w: list_image_files(plan.trained_systems[w.system].model.image)[:1],
        fairseq_marker=lambda w: list_fairseq_markers(w.system),
        validation_set=lambda w: (
            ignore_timestamp(get_dev_table(w.system)) if w.system in cfg.systems else []
        ),
    output:
        model=[
            f"{RESULTS}/networks/{{system}}/{name}"
            for name in (MODEL_CONFIG_FILENAME, WEIGHTS_FILENAME)
        ],
        history=f"{RESULTS}/networks/{{system}}/training.json",
    log:
        f"{LOGS}/train/{{system}}.log",
    wildcard_constraints:
        system=match_any(plan.trained_systems),
    conda:
        "../envs/host.yaml"
    threads: cfg.resources.threads
    resources:
        **request_network_resources(is_training=True),
        **request_gpus(cfg.resources.gpus),
        slurm_extra="--signal=URG@90",
    params:
        **builder.bind("train.py", builder.build_train),
    script:
        "../scripts/train.py"


rule distil:
    """Translate a shard of the corpus with a teacher."""
    input:
        teacher=lambda w: list_network_files(w.system) if plan.has_network(w.system) else [],
        corpus=rules.vocabulary.input.corpus,
    output:
        part=f"{RESULTS}/corpus/{{origin}}-{{system}}/rewritten/{SHARD}.parquet",
    log:
        f"{LOGS}/distil/{{origin}}-{{system}}/{SHARD}.log",
    wildcard_constraints:
        origin="distilled|streamed",
    conda:
        "../envs/host.yaml"
    threads: 1
    resources:
        **request_network_resources(),
        **request_gpus(count_gpus(cfg.distillation.runtime)),
    params:
        **builder.bind("distil.py", builder.build_distil),
    script:
        "../scripts/distil.py"
