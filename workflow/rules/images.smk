rule image_features:
    """Compute the features of a shard of the photos, or take them from the cache."""
    input:
        photos=lambda w: require_user_files([cfg.images.photos]),
        lists=lambda w: require_user_files(plan.photo_lists),
        classifier=lambda w: list_hub_records(cfg.images.classifier),
        detector=lambda w: list_hub_records(cfg.images.detector),
        metadata_marker=METADATA_MARKER,
    output:
        part=f"{RESULTS}/images/parts/{SHARD}.safetensors",
    log:
        f"{LOGS}/image_features/{SHARD}.log",
    conda:
        "../envs/host.yaml"
    threads: 1
    resources:
        **request_resources(memory_mb=(6000, 0.2), minutes=(60, 0.3)),
        **request_gpus(min(1, cfg.resources.gpus)),
    params:
        **builder.bind("image_features.py", builder.build_image_features),
    script:
        "../scripts/image_features.py"


rule image_table:
    """Merge the image features, and map each line to its row of features."""
    input:
        parts=expand_shards(rules.image_features.output.part) if plan.photo_lists else [],
        lists=lambda w: require_user_files(plan.image_lists),
        texts=lambda w: require_user_files(plan.image_source_files),
        metadata_marker=METADATA_MARKER,
    output:
        files=[f"{RESULTS}/images/{name}" for name in (FEATURES_FILENAME, ROW_INDICES_FILENAME)],
        statistics=f"{RESULTS}/images/{IMAGE_STATISTICS_FILENAME}",
    log:
        f"{LOGS}/image_table.log",
    conda:
        "../envs/host.yaml"
    threads: 1
    resources:
        **request_resources(memory_mb=(2000, 8), minutes=(10, 0.02)),
    params:
        **builder.bind("image_table.py", builder.build_image_table),
    script:
        "../scripts/image_table.py"
