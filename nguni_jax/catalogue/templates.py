"""Holds the prompts with which a decoder is asked.

`{input}` stands for the text, and `{labels}` for the task's labels.
"""

IN_ENGLISH = {"en": "English", "xh": "Xhosa", "zu": "Zulu", "nr": "Ndebele", "ss": "Swati"}


def _tags(what: str) -> str:
    return (
        f"Repeat each sentence with a tag after every word, as word/TAG, to mark {what}. The tags are {{labels}}.\n\n"
        "Sentence: {input}\nTagged:"
    )


ENTITIES = _tags("its named entities, where B begins one, I continues it and O is outside any")
CHUNKS = _tags("its phrases, where B begins one, I continues it and O is outside any")
PARTS_OF_SPEECH = _tags("its part of speech")
TOPIC = "Give the topic of each text. The topics are {labels}.\n\nText: {input}\nTopic:"
INTENT = "Give the intent of each request. The intents are {labels}.\n\nRequest: {input}\nIntent:"
GENRE = (
    "Give the genre of each text of non-fiction: NF-OBJ if it is objective, NF-SUB if it is subjective, or NF-NEU if "
    "it is neutral.\n\nText: {input}\nGenre:"
)
TRIPLE = "Say each fact in one Xhosa sentence.\n\nFact: {input}\nSentence:"


def headline(language: str) -> str:
    return f"Write a headline in {IN_ENGLISH[language]} for each article.\n\nArticle: {{input}}\nHeadline:"


def translation(source: str, target: str) -> str:
    source, target = IN_ENGLISH[source], IN_ENGLISH[target]
    return f"Translate from {source} into {target}.\n\n{source}: {{input}}\n{target}:"
