def compress(model, interface, options):
    raise NotImplementedError
