"""The searches that ask an attention decoder."""
