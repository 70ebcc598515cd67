# The defaults, for as many epochs as two CPU cores do in under an hour.
max_epoch: 20
