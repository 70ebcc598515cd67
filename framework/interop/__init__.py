"""Other toolkits' formats. Every foreign name lives here."""
