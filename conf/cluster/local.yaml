# The GPUs of this machine, whatever else is there.
name: local
