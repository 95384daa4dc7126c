"""One module for each annotation format, with its reader and, for `--labels`, its writer.

A reader takes the path of one file and an ImageLocator, and yields ImageAnnotation entries.
"""
