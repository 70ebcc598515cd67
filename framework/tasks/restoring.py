"""Building a model from its stored flags and weights."""

import argparse
from collections.abc import Callable
from typing import Any

from framework.models.abs_model import AbsModel
from framework.models.budget import building_for
from framework.models.encoder_only import EncoderOnly
from framework.models.storage import Weights, load_weights
from framework.tasks.acoustic import build_acoustic_model
from framework.utils.errors import UserError


def restore(
    build: Callable[[argparse.Namespace], AbsModel],
    args: argparse.Namespace,
    weights: Weights,
    source: object,
    graph: Any = None,
) -> AbsModel:
    args.exported_graph = graph
    subgraphs = {} if graph is None else graph.subgraphs
    try:
        with building_for(weights, source, sum(subgraph.nbytes for subgraph in subgraphs.values())):
            model = build(args)
    except AttributeError as error:
        if error.obj is not args:
            raise
        raise UserError(
            f"{source}: build_model reads args.{error.name}, and only the task's flags are stored with a model. "
            f"Add --{error.name} in add_task_arguments, and run the training command again to rewrite the model."
        ) from None
    for part in model.training_only_parts:
        setattr(model, part, None)
    if graph is not None:
        try:
            model.use_graph(graph)
            if subgraphs:
                model.use_subgraphs(subgraphs)
        except UserError as error:
            raise UserError(f"{source}: {error}") from None
    load_weights(model, model.stored_weights(weights), source)
    return model.eval()


def restore_encoder(args: argparse.Namespace, weights: Weights, source: object, graph: Any = None) -> AbsModel:
    """The acoustic part alone, whatever heads the weights have or lack."""
    acoustic = {name: tensor for name, tensor in weights.items() if name.startswith("acoustic.")}
    return restore(lambda args: EncoderOnly(build_acoustic_model(args)), args, acoustic, source, graph)
