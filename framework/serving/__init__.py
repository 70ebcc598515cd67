"""The HTTP and WebSocket server of ``speechtask serve``. All but its options needs the extra ``serve``."""
