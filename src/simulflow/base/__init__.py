"""Files, arrays, tables, progress, parallel work, fingerprints, settings and kernels."""
