"""Checks a snippet, runs it, journals it, resumes it and bounds its output."""
