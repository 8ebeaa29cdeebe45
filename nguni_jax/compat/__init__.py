"""Works with SeqIO and with T5X's files. Nothing else in the package needs to know their formats."""
