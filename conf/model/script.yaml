# Your training script as it is, timed from outside: model.command="'train.py --lr 0.1'"
name: null # its name in tables and plots. null: the script's
command: null # FILE.py or -m MODULE and its arguments, after any launcher. {gpus} and the like are filled in
lr: null # fills in {lr}. scaling.converge scales it with the batch
batch_dim: 0 # of the first tensor that the model is given. null takes batch_size on trust
check_batch: true # false counts batches of any size, in place of refusing one that is not batch_size
ranks_per_replica: null # that work on the same samples, as under tensor parallelism. null reads it from the job
tokens_per_sample: null # null reads it from an integer input's shape. 0: the input is not tokens
audio_s_per_sample: null # the mean length of a clip without padding, for a rate in seconds of audio
sample_rate: null # in Hz. It has the clips measured instead, if the model's input is a waveform
flops_per_sample: null # of forward and backward, for the MFU. null counts them after the timed steps
