"""The Web API and the console."""
