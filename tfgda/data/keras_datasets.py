"""The data sets that `keras.datasets` downloads."""

import keras
import numpy as np

from tfgda.data.dataset import Dataset, Split
from tfgda.errors import InputError, first_line

IMAGES = ("mnist", "fashion_mnist", "cifar10", "cifar100")
TEXTS = ("imdb", "reuters")
REGRESSIONS = ("boston_housing", "california_housing")
NAMES = (*IMAGES, *TEXTS, *REGRESSIONS)

#: Texts come as the numbers of their last so many words, padded in front with zeros.
WORDS, VOCABULARY = 200, 10_000


def load(name: str) -> Dataset:
    settings = {"num_words": VOCABULARY} if name in TEXTS else {}
    try:
        parts = getattr(keras.datasets, name).load_data(**settings)
    except Exception as error:  # Keras raises the bare class for a failed download
        raise InputError(
            f"Keras cannot fetch {name}: {first_line(error)}. Check the connection, or give the "
            "data as a file."
        ) from error
    train, test = (
        Split(
            keras.utils.pad_sequences(x, WORDS) if name in TEXTS else x,
            np.ravel(y).astype("float64" if name in REGRESSIONS else "int64"),
        )
        for x, y in parts
    )
    return Dataset(train, test=test)
