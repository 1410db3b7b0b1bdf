"""What is injected into the user's interpreter. It imports only torch and the standard library.

It is loaded there by path, under another name, so every import inside it is relative.
"""
