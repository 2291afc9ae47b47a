"""Text prompts."""
