"""Declares every task and mixture.

The declarations are plain data, so commands can read them without TensorFlow. `nguni_jax.tasks` registers them with
SeqIO.
"""

from nguni_jax.catalogue import further, generation, paper, translation, understanding
from nguni_jax.catalogue.adaptation import CAUSAL_LM, DEMO, MASKED_LM, SPAN_CORRUPTION

CORPORA = (SPAN_CORRUPTION, MASKED_LM, CAUSAL_LM, DEMO)
BENCHMARK = (*understanding.TASKS, *generation.TASKS, *translation.TASKS)
TASKS = (*BENCHMARK, *further.TASKS)
TABLES = (*paper.TABLES, *further.TABLES)
TRAININGS = {row.training for table in TABLES for row in table.rows}
MIXTURES = translation.MIXTURES
LANGUAGE_NAMES = {
    "xh": ("xh", "xho", "xhosa", "isixhosa"),
    "zu": ("zu", "zul", "zulu", "isizulu"),
    "nr": ("nr", "nbl", "ndebele", "isindebele"),
    "ss": ("ss", "ssw", "swati", "siswati"),
}
"""What users call the languages whose codes end the tasks' names."""
LANGUAGE_TITLES = {"xh": "isiXhosa", "zu": "isiZulu", "nr": "isiNdebele", "ss": "Siswati", "en": "English"}
