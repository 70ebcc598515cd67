"""One small module a command: parse, call, print. Heavy imports wait until the flags are parsed."""
