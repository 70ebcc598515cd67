"""The one trainer. It knows the model contract, and no model class."""

from framework.config.class_choices import ClassChoices

optim_choices = ClassChoices(
    "optim",
    classes=dict(
        muon="framework.train.muon:Muon",
        adamw="framework.train.optimizers:AdamW",
        adam="framework.train.optimizers:Adam",
        adadelta="framework.train.optimizers:Adadelta",
        sgd="framework.train.optimizers:SGD",
    ),
    type_check="torch.optim:Optimizer",
    default="muon",
    supplied=("params",),
)
scheduler_choices = ClassChoices(
    "scheduler",
    classes=dict(
        linear="framework.train.schedulers:LinearDecay",
        cosine="framework.train.schedulers:CosineDecay",
        warmuplr="framework.train.schedulers:InverseSquareRoot",
        constant="framework.train.schedulers:Constant",
    ),
    type_check="framework.train.schedulers:AbsScheduler",
    default="linear",
    optional=True,
    supplied=("total_steps",),
)
