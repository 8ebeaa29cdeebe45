"""Holds what our SeqIO sources have in common."""

from collections.abc import Sequence

import seqio


class WholeSplits(seqio.DataSource):
    """A split is one piece, of which any host can take any share."""

    @property
    def supports_arbitrary_sharding(self) -> bool:
        return True

    def list_shards(self, split: str) -> Sequence[str]:
        return [split]
