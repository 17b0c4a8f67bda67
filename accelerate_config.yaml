# The paper's machine: 3 GPUs. recipes/accelerate/ has DDP, ZeRO-3 and several nodes.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
mixed_precision: bf16
num_machines: 1
num_processes: 3
deepspeed_config:
  zero_stage: 2
  zero3_init_flag: false
