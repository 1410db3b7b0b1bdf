"""What a program takes from configuration files, and the classes that it builds by their names."""
