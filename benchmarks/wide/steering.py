"""Seeing and steering work, through the client, the command line, the Web API and the console."""


def measure(urls, scale):
    return {}
