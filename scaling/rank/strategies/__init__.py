"""How ranks share the training. Only a strategy's own file knows that it is DDP or FSDP."""
