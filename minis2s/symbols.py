"""The four ids that every vocabulary begins with."""

SPECIALS = ("<unk>", "<pad>", "<sos>", "<eos>")
UNK, PAD, SOS, EOS = range(len(SPECIALS))
