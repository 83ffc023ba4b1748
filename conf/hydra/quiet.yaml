# Hydra only composes configs here, so its own files go to a folder that is thrown away.
output_subdir: null
run:
  dir: ${scratch_dir:}
sweep:
  dir: ${scratch_dir:}
  subdir: .
job:
  chdir: false
