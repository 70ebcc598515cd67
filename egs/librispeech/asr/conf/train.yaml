# The defaults. Only the length is set, to what two CPU cores do in under an hour.
max_epoch: 36
