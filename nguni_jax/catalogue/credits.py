"""Records who made each dataset, and on what terms it is published."""

from nguni_jax.data.task import Credit

_NGLUENI = "https://github.com/francois-meyer/nglueni"

MASAKHANER = Credit(
    title="MasakhaNER 2.0",
    licence="CC BY-NC 4.0",
    citation="Adelani et al. (2022), MasakhaNER 2.0: Africa-centric transfer learning for named entity recognition",
    url="https://github.com/masakhane-io/masakhane-ner",
    note="The paper's baselines are micro F1, on an older version of the test files.",
)
SADILAR_NER = Credit(
    title="SADiLaR NER",
    licence="none stated for these splits; the original is reported as CC BY 2.5 ZA",
    citation="Eiselen (2016), Government domain named entity recognition for South African languages",
    url=_NGLUENI,
)
MASAKHAPOS = Credit(
    title="MasakhaPOS",
    licence="CC BY-NC 4.0",
    citation="Dione et al. (2023), MasakhaPOS: Part-of-speech tagging for typologically diverse African languages",
    url="https://github.com/masakhane-io/masakhane-pos",
)
NLAPOST = Credit(
    title="NLAPOST",
    licence="CC BY 4.0; its README also says that a pre-final version is not for distribution",
    citation="Gaustad and Puttkammer (2022), Linguistically annotated dataset for four official South African "
    "languages with a conjunctive orthography",
    url="https://hdl.handle.net/20.500.12185/546",
    note="SADiLaR's release, with the shared task's 16 tags. Its Siswati text differs a little from the paper's.",
)
MASAKHANEWS = Credit(
    title="MasakhaNEWS",
    licence="none stated in the repository; newspaper text, reported as AFL 3.0 on the hub",
    citation="Adelani et al. (2023), MasakhaNEWS: News topic classification for African languages",
    url="https://github.com/masakhane-io/masakhane-news",
)
ANTC = Credit(
    title="ANTC",
    licence="the repository is MIT, and says nothing of the data",
    citation="Alabi et al. (2022), Adapting pre-trained language models to African languages via multilingual "
    "adaptive fine-tuning",
    url="https://github.com/uds-lsv/afro-maft",
)
NCHLT_GENRE = Credit(
    title="NCHLT Genre",
    licence="none stated",
    citation="Snyman, Van Huyssteen and Daelemans (2011), Cross-lingual genre classification for closely related "
    "languages",
    url=_NGLUENI,
    note="In nr and ss, always answering NF-OBJ scores a weighted F1 of over 91.",
)
NCHLT_PC = Credit(
    title="NCHLT Phrase Chunking",
    licence="none stated for these splits; the original is probably CC BY 2.5 ZA",
    citation="Eiselen (2016), South African language resources: Phrase chunking",
    url=_NGLUENI,
    note="The languages follow different conventions: nr has far longer noun chunks.",
)
T2X = Credit(
    title="T2X",
    licence="none stated; it derives from WebNLG, which is non-commercial",
    citation="Meyer and Buys (2024), Triples-to-isiXhosa (T2X): Addressing the challenges of low-resource "
    "agglutinative data-to-text generation",
    url="https://github.com/francois-meyer/t2x",
    note="Mis-encoded characters in 27 test inputs and some references are left as released.",
)
VUKUZENZELE = Credit(
    title="Vuk'uzenzele",
    licence="none stated for these files; their source is CC BY 4.0",
    citation="Lastrucci et al. (2023), Preparing the Vuk'uzenzele and ZA-gov-multilingual South African multilingual "
    "corpora",
    url=_NGLUENI,
    note="All three released files form the test split. The paper may have scored train.csv alone.",
)
AUTSHUMATO = Credit(
    title="Autshumato",
    licence="SADiLaR's terms, which you accept on its site; the training corpora are reported as CC BY",
    citation="McKellar and Puttkammer (2020), Dataset for comparable evaluation of machine translation between 11 "
    "South African languages",
    url="https://hdl.handle.net/20.500.12185/506",
    note="All 500 sentences, with four references. The paper does not give its choice, and one reference scores lower.",
)
WMT22 = Credit(
    title="WMT22 and FLORES-200",
    licence="ODC-BY (training) and CC BY-SA 4.0 (FLORES-200)",
    citation="Adelani et al. (2022), Findings of the WMT'22 shared task on large-scale machine translation evaluation "
    "for African languages; NLLB Team (2022), No language left behind",
    url="https://huggingface.co/datasets/allenai/wmt22_african",
    note="Validation is FLORES dev and test is devtest. The paper does not name its split.",
)
SIB_200 = Credit(
    title="SIB-200",
    licence="the repository is Apache-2.0, and the text is FLORES-200's, under CC BY-SA 4.0",
    citation="Adelani et al. (2024), SIB-200: A simple, inclusive, and big evaluation dataset for topic "
    "classification in 200+ languages and dialects",
    url="https://github.com/dadelani/sib-200",
)
INJONGO = Credit(
    title="INJONGO intents",
    licence="the repository is Apache-2.0, and says nothing of the data",
    citation="Yu et al. (2025), INJONGO: A multicultural intent detection and slot-filling dataset for 16 African "
    "languages",
    url="https://github.com/masakhane-io/masakhane-nlu",
)
MAFAND = Credit(
    title="MAFAND",
    licence="CC BY-NC 4.0",
    citation="Adelani et al. (2022), A few thousand translations go a long way! Leveraging pre-trained models for "
    "African news translation",
    url="https://github.com/masakhane-io/lafand-mt",
    note="Only English to isiZulu has a train split, which holds over a third of its test sentences.",
)
NTREX = Credit(
    title="NTREX",
    licence="CC BY-SA 4.0",
    citation="Federmann, Kocmi and Xin (2022), NTREX-128: News test references for MT evaluation of 128 languages",
    url="https://github.com/MicrosoftTranslator/NTREX",
)
