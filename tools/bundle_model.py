"""Copy a trained model into the package with int8 weights, so that `--model NAME` finds it."""

import argparse
from pathlib import Path

from framework.interop.sources import BUNDLED
from framework.models.storage import quantized, read_model_folder, write_model_folder

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", type=Path)
    parser.add_argument("name")
    args = parser.parse_args()
    model = read_model_folder(args.experiment)
    model.weights = quantized(model.weights)
    write_model_folder(BUNDLED / args.name, model)
