"""BERT, RoBERTa and XLM-R."""

from nguni_jax.models.architectures import Architecture
from nguni_jax.models.bert.model import Bert
from nguni_jax.models.bert.variants import BERT, ROBERTA, XLMR

ARCHITECTURES = [
    Architecture(name=name, config=variant.config, build=Bert, transformers=variant)
    for name, variant in {"bert": BERT, "roberta": ROBERTA, "xlmr": XLMR}.items()
]
