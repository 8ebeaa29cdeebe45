"""Declarations of every task and mixture. This folder is installed as `nguni_jax.catalogue`.

They are plain data, so commands can read them without TensorFlow. `nguni_jax.tasks` registers them with SeqIO.
"""

from nguni_jax.catalogue import generation, translation, understanding
from nguni_jax.catalogue.adaptation import DEMO, MASKED_LM, SPAN_CORRUPTION

CORPORA = (SPAN_CORRUPTION, MASKED_LM, DEMO)
TASKS = (*understanding.TASKS, *generation.TASKS, *translation.TASKS)
MIXTURES = translation.MIXTURES
LANGUAGE_NAMES = {
    "xh": ("xh", "xho", "xhosa", "isixhosa"),
    "zu": ("zu", "zul", "zulu", "isizulu"),
    "nr": ("nr", "nbl", "ndebele", "isindebele"),
    "ss": ("ss", "ssw", "swati", "siswati"),
}
"""What users call the languages whose codes end the tasks' names."""
