# The GPUs of this machine.
name: auto
