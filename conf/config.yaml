# Any key can be set on the command line: python -m scaling.run gpus=8 model=ds2 ddp.bucket_mb=100
defaults:
  - _self_
  - model: ds2
  - data: synthetic
  - cluster: auto
  - experiment: null
  - hydra/quiet@hydra
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

gpus: null # 8, [1,2,4] or -m gpus=1,2,4. null: powers of two up to what is here
device: auto # auto, cuda or cpu. Under cpu, a rank is a process
precision: auto # auto, fp32, tf32, fp16 or bf16
threads: auto # compute threads per rank, the same at every count
loader_workers: auto # background loader processes per rank

batch_size: 32 # samples per rank in one forward pass, or max. Alone, it makes the study weak scaling
accumulation: 1 # under weak scaling, forward passes per optimizer step
global_batch_size: null # samples per optimizer step over all ranks. Set, it makes the study strong scaling

warmup: auto # untimed steps. auto: until every shape has been seen and step times have settled
steps: auto # timed steps. auto: until a launch's rate is known within the tolerance
tolerance: 0.02
time_cap_s: 30 # the most that auto spends on a launch's steps, apart from pauses: see docs/method.md
epochs: null # 1 times a whole pass over the data, in place of steps
repeats: 3 # independent launches per count. An interval needs two or more
seed: 0

strategy: ddp # ddp, zero1, fsdp, or hsdp, which shards within a node and replicates across nodes
activation_checkpointing: false # true computes each block again in backward, to save memory
fsdp: # for fsdp and hsdp
  reshard_after_forward: true # false keeps the gathered weights for backward: less to send, more memory
  cast_weights: false # true gathers the weights in bf16 or fp16. It changes the numerics

ddp: # for ddp and zero1
  bucket_mb: 25 # gradients are exchanged in buckets of this size
  compression: none # none, fp16, bf16 or powersgd. It changes the numerics
  powersgd_rank: 4 # higher is more exact, and sends more
  static_graph: false # promises DDP that every step uses the same parameters
  gradient_as_bucket_view: true # saves a copy of the gradients
  # Each of these costs time in every step.
  broadcast_buffers: false
  find_unused_parameters: false
  sync_batch_norm: false

tune: # ways to a faster step, which each make a curve of their own
  compile: false
  channels_last: false
  cudnn_benchmark: false # CUDA only
  cuda_graphs: false # CUDA only, for ds2_paddle
  padded_rnn: false # CUDA only, for ds2: two one-way passes, which may take cuDNN's persistent kernel
  bind_numa: false # CUDA only: keeps each rank and its loaders on the cores next to its GPU
peak_tflops: auto # of one device, for the MFU: a number, measure, or auto for NVIDIA's figure where we know it

diagnose: true # marks in the timed steps, which tell where efficiency went, and a short pass for forecasts
profile: false # true saves a trace for each rank, for Perfetto and HolisticTraceAnalysis
network_gbit: null # what the link between nodes should give, in Gbit/s. null: its InfiniBand rate, if it has one

converge: # for scaling.converge
  batches: null # global batch sizes, as [32,128,512]. null: batch_size, and four doublings of it
  target: null # the value of the metric or of Workload.evaluate to reach, or else of the smoothed training loss
  mode: min # max for a value that must rise to the target, such as accuracy
  evaluate_every: auto # optimizer steps. auto: after every 5% more
  budget: 1h # for all the command's runs, which share it equally
  max_steps: 1000000 # of one run
  lr_rule: auto # linear, sqrt or none. auto: linear for SGD, and sqrt for other optimizers and for scripts
  lr_search: [1] # factors on top of the rule, as [0.5,1,2]. The best counts
  base_batch: null # the global batch that the model's own learning rate suits. null: batch_size x accumulation
  warmup_steps: 20 # over which the rate rises from the model's own to the scaled one
  metric: null # a name that a script prints or logs, or one of evaluate's: for the speech models, wer or cer
  held_out: 0.1 # the share of a speech model's clips to evaluate on, up to 256. 0 evaluates on those it trains on

guard: # what a launch of your script or factory writes is its own, and is deleted when it ends
  writable: [] # files and folders that launches may really change, such as a cache: [data/cache]
  uploads: false # true lets them reach your trackers, the model hub and object stores

resume: false # true runs only the launches that the study lacks
dry_run: false # true shows the launches, or the batch scripts, and starts nothing

study: default # results go to <output_dir>/<study>/
label: null # this curve's name in tables and plots. null: what tells it from the study's other curves
output_dir: outputs
mlflow:
  enabled: true # the store is <output_dir>/mlflow.db, unless MLFLOW_TRACKING_URI is set

timeout_s: 600 # how long a running launch may go without finishing a step
startup_timeout_s: 1800 # the same for start-up and the first step, and for all of scaling.fit

suite: null # a table of many models: see experiment=dl4j, convnet, cpu_vs_gpu and cloud_cost
published: null # somebody else's curve, to draw beside yours: see experiment/paddle.yaml

hydra:
  help:
    template: |
      Measures training throughput on 1 to N GPUs, and ends with a table and a speedup plot.

      usage: python -m scaling.run [-m] KEY=VALUE...

        python -m scaling.run experiment=quickstart
        python -m scaling.run -m gpus=1,2,4,8 data=librispeech data.root=/data/LibriSpeech
        python -m scaling.run -m gpus=1,2,4,8,16 cluster=slurm cluster.site=site.yaml
        python -m scaling.run model=custom model.factory=my_model.py:build
        python -m scaling.run -m gpus=1,2,4 model=script model.command=train.py batch_size=32
        python -m scaling.run experiment=dl4j suite.quick=true

      Groups, chosen with GROUP=OPTION:

      $APP_CONFIG_GROUPS
      Keys, with their present values:

      $CONFIG
      --cfg job prints the config alone, and --hydra-help lists Hydra's other flags.
