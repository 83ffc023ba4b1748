# Gradients and next to no computing: it measures the link between ranks, for python -m scaling.plan --link.
name: link
factory: scaling.workloads.all_reduce:build_link
uses_data: false
megabytes: 32
