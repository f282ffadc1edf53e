"""What every part needs: checks, files, seeds, options, plugins, tensors, and importing TFF.

It may import only `errors`.
"""
