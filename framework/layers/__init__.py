"""Building blocks, and the registries of the steps between a front end and an encoder."""

from framework.config.class_choices import ClassChoices

PITCH_RATE = 4000  # pitch is tracked at this sample rate, which must divide the model's

specaug_choices = ClassChoices(
    "specaug",
    classes=dict(specaug="framework.layers.specaug:SpecAug"),
    type_check="framework.layers.transform:AbsTransform",
    default="specaug",
    optional=True,
    supplied=("input_size",),
)
normalize_choices = ClassChoices(
    "normalize",
    classes=dict(
        global_mvn="framework.layers.normalize:GlobalMVN",
        utterance_mvn="framework.layers.normalize:UtteranceMVN",
    ),
    type_check="framework.layers.transform:AbsTransform",
    default="global_mvn",
    optional=True,
    supplied=("input_size",),
)
preencoder_choices, postencoder_choices = (
    ClassChoices(
        name,
        classes=dict(linear="framework.layers.transform:LinearProjection"),
        type_check="framework.layers.transform:AbsTransform",
        supplied=("input_size",),
    )
    for name in ("preencoder", "postencoder")
)
