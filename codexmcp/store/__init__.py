"""What users keep: snippets and chats."""
