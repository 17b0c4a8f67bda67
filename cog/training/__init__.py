"""LoRA SFT and GRPO as thin subclasses of TRL's trainers, hard samples, and export."""
