"""Records where the benchmark's files are published. checksums.txt pins each one."""

from pathlib import Path

from nguni_jax.data.files.downloads import GitHub

_LINES = Path(__file__).with_name("checksums.txt").read_text().splitlines()
_CHECKSUMS = {path: checksum for checksum, path in map(str.split, _LINES)}

AFRO_MAFT = GitHub("uds-lsv/afro-maft", "b4525b0b28e596c6febfc0666a0d88f5fd2c03fb", _CHECKSUMS)
LAFAND = GitHub("masakhane-io/lafand-mt", "d441f8b063d63e95eafb72e84317359e27abf95e", _CHECKSUMS)
MASAKHANE_NER = GitHub("masakhane-io/masakhane-ner", "ba5843cd08aa491d5f96a5e809e71eb9ec461391", _CHECKSUMS)
MASAKHANE_NEWS = GitHub("masakhane-io/masakhane-news", "819be052e79e0a600e0ed4a7356594681cb5c4f3", _CHECKSUMS)
MASAKHANE_NLU = GitHub("masakhane-io/masakhane-nlu", "1f8be590da6699aee3dc23de6f63e801e2352eff", _CHECKSUMS)
MASAKHANE_POS = GitHub("masakhane-io/masakhane-pos", "a42273eb27d37f3dedfc3914bfccb88199e10454", _CHECKSUMS)
MORPH_PARSE = GitHub("darthskyy/MORPH_PARSE", "8c94b133ac2608f44629ab405157074f8902e9a4", _CHECKSUMS)
NGLUENI = GitHub("francois-meyer/nglueni", "5413efb5de4294637508c8dc9fb99a7c7556e3b2", _CHECKSUMS)
NTREX = GitHub("MicrosoftTranslator/NTREX", "8561f6a622db9edad1217683e5c83daefd8bb2bf", _CHECKSUMS)
SIB_200 = GitHub("dadelani/sib-200", "593cea88519930f776c1a4a1980b6a35b39dca57", _CHECKSUMS)
T2X = GitHub("francois-meyer/t2x", "7114f6864558e70ec6e6b7c5035c9367858e15eb", _CHECKSUMS)

LANGUAGES = ("xh", "zu", "nr", "ss")
ISO_639_3 = {"en": "eng", "xh": "xho", "zu": "zul", "nr": "nbl", "ss": "ssw"}

# Our names for the splits, and those in the files' names.
DEV = {"train": "train", "validation": "dev", "test": "test"}
VALID = {"train": "train", "validation": "valid", "test": "test"}
