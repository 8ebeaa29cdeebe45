"""Offers an adaptation corpus as SeqIO Tasks, over the same token cache and noise as `t5x train`."""

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import seqio
import tensorflow as tf

from nguni_jax.checkpoints.transformers_folder import hub_vocabulary
from nguni_jax.compat.seqio.seqio_sources import WholeSplits
from nguni_jax.config.screening import Screening
from nguni_jax.data.corpus.cache import TokenStreams
from nguni_jax.data.corpus.masking import Masking
from nguni_jax.data.corpus.mixture import Corpus
from nguni_jax.data.corpus.noise import NoiseScheme
from nguni_jax.data.sampling import cut_into_windows
from nguni_jax.data.vocabularies import PieceVocabulary, Vocabulary
from nguni_jax.models.t5.noise_schemes import noise_scheme

_BLOCK_TOKENS = 1 << 16


class CorpusText(WholeSplits):
    """A language's tokens, in blocks. Each host takes its own stretch, so one file feeds any number."""

    def __init__(
        self, corpus: Corpus, vocabulary: Callable[[], Vocabulary], screening: Callable[[], Screening | None]
    ) -> None:
        """Reads a corpus of one language. The functions are called only when the text is first wanted."""
        super().__init__(splits=("train", "validation"), caching_permitted=False)
        self.corpus, self._vocabulary, self._screening = corpus, vocabulary, screening
        self.streams = functools.cache(self._prepare)

    def keep_out(self, screening: Screening | None) -> None:
        """Replaces the test sets that are kept out of the text with those of a run."""
        self._screening = lambda: screening
        self.streams.cache_clear()

    def _prepare(self) -> TokenStreams:
        screening, (language,) = self._screening(), self.corpus.sources
        corpus = self.corpus.without_overlap(screening.test_sets) if screening else self.corpus
        return corpus.prepare_language(language, self._vocabulary())

    def get_dataset(
        self,
        split: str = "train",
        shuffle: bool = True,
        seed: int | None = None,
        shard_info: seqio.ShardInfo | None = None,
        **_: object,
    ) -> tf.data.Dataset:
        tokens = getattr(self.streams(), split)
        if shard_info:
            tokens = np.array_split(tokens, shard_info.num_shards)[shard_info.index]
        blocks = np.array_split(tokens, max(1, len(tokens) // _BLOCK_TOKENS))
        order = tf.data.Dataset.range(len(blocks))
        if shuffle:
            order = order.shuffle(len(blocks), seed)

        def block(index: np.ndarray) -> np.ndarray:
            return blocks[index].astype(np.int32)

        return order.map(lambda index: {"tokens": tf.numpy_function(block, [index], tf.int32)})


def _features(noise: NoiseScheme | Masking, text: np.ndarray, random: np.random.Generator) -> Sequence[np.ndarray]:
    """Gives the inputs and targets.

    Masked LM's targets are as long as its inputs, with 0 where nothing is predicted.
    """
    if isinstance(noise, NoiseScheme):
        return noise.corrupt(text, random)
    batch = noise.batch(text, random, text.shape[1])
    targets = np.zeros_like(batch["tokens"])
    np.put_along_axis(targets, batch["picks"], batch["labels"], axis=1)
    return batch["tokens"], targets


def _add_noise(
    dataset: tf.data.Dataset, sequence_length: Mapping[str, int], vocabulary: Callable[[], Vocabulary], is_masked: bool
) -> tf.data.Dataset:
    pieces = vocabulary()
    noise = (
        Masking.for_vocabulary(pieces) if is_masked and isinstance(pieces, PieceVocabulary) else noise_scheme(pieces)
    )
    window = noise.window(sequence_length)

    def corrupt(tokens: np.ndarray, seed: np.ndarray) -> Sequence[np.ndarray]:
        random = np.random.default_rng(seed.astype(np.uint32))
        spare = len(tokens) % window if len(tokens) > window else 0
        text = cut_into_windows(tokens[random.integers(spare + 1) :], window)
        return _features(noise, text, random) if len(text) else [np.empty((0, 0), np.int32)] * 2

    @seqio.map_over_dataset(num_seeds=1)
    def corrupt_block(block: Mapping[str, tf.Tensor], seed: tf.Tensor) -> dict[str, tf.Tensor]:
        inputs, targets = tf.numpy_function(corrupt, [block["tokens"], seed], [tf.int32, tf.int32], stateful=False)
        return {"inputs": tf.ensure_shape(inputs, [None, None]), "targets": tf.ensure_shape(targets, [None, None])}

    return corrupt_block(dataset).unbatch()


def register_corpus(corpus: Corpus, drop_test_overlap: bool = True) -> seqio.Mixture:
    vocabulary = functools.cache(functools.partial(hub_vocabulary, corpus.tokenizer))
    is_masked = corpus.objective == "masked_lm"
    # A masked LM's ids need not be those of a SentencePiece model, so SeqIO has no vocabulary class for them.
    feature = seqio.Feature(
        seqio.PassThroughVocabulary(corpus.vocabulary_size) if is_masked else seqio.ByteVocabulary(), not is_masked
    )

    @functools.cache
    def screening() -> Screening | None:
        if not drop_test_overlap:
            return None
        chosen = Screening.of([corpus], own_tasks={})
        chosen.show()
        return chosen

    tasks = []
    for language in corpus.sources:
        seqio.TaskRegistry.remove(corpus.task_name(language))
        tasks.append(
            seqio.TaskRegistry.add(
                corpus.task_name(language),
                source=CorpusText(corpus.only(language), vocabulary, screening),
                preprocessors=[functools.partial(_add_noise, vocabulary=vocabulary, is_masked=is_masked)],
                output_features={"inputs": feature, "targets": feature},
                shuffle_buffer_size=10_000,
            )
        )
    seqio.MixtureRegistry.remove(corpus.name)
    return seqio.MixtureRegistry.add(
        corpus.name, tasks, default_rate=lambda task: len(task.source.streams().train) ** corpus.alpha
    )
