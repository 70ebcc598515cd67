"""Copy a trained model into the package, so that `--model NAME` finds it."""

import argparse
from pathlib import Path

from framework.interop.sources import BUNDLED
from framework.models.storage import quantized, read_model_folder, write_model_folder

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", type=Path)
    parser.add_argument("name")
    parser.add_argument("--int8", action="store_true", help="store the matrices in a quarter of the space")
    args = parser.parse_args()
    model = read_model_folder(args.experiment)
    if args.int8:
        model.weights = quantized(model.weights)
    write_model_folder(BUNDLED / args.name, model)
