"""Examples in, masks out: encode, logits, decide. It knows no folds and no runs to guess."""
