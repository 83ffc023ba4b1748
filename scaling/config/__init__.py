"""From a command line to the specs of a sweep, all checked before the first launch."""
