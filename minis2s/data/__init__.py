"""From text to ids: files and named data sets, tokenizers, vocabularies and batches."""
