"""/save: stores a chat's last one-off snippet, with the earlier steps that it needs, as a job for cron."""
