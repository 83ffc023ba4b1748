"""The schedulers that nodes come from. `protocol` says what each must do, and `registry` lists them."""
