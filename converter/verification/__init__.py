"""Does the converted model compute what its source does, and if not, where does it start to differ?"""
