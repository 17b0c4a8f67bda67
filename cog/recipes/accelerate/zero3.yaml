# Shards the decoder's layers during the update. Sampling still needs the whole model on each GPU.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
mixed_precision: bf16
num_machines: 1
num_processes: 3
deepspeed_config:
  zero_stage: 3
  zero3_init_flag: false
