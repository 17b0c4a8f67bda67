# ZeRO-2 on two nodes of 3 GPUs, which must share the videos and the output_dir.
# Launch on each node, with --machine_rank 0 or 1 and --main_process_ip set to node 0's address.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
mixed_precision: bf16
num_machines: 2
num_processes: 6
main_process_port: 29500
rdzv_backend: static
same_network: true
deepspeed_config:
  deepspeed_multinode_launcher: standard
  zero_stage: 2
  zero3_init_flag: false
