"""Using a trained model: transcribing and aligning audio of any length."""
