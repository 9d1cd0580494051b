# Qwen2.5-VL-7B with 4-bit LoRA on a 12 GB card. Add your data flags, a --method and --output_dir.
backbone: vlm
model_name_or_path: Qwen/Qwen2.5-VL-7B-Instruct
load_in_4bit: true
activation_checkpointing: true
max_pixels: 200704 # 448 x 448, which is 256 image tokens
lora_rank: 16
lora_alpha: 32
learning_rate: 1.0e-4
num_train_epochs: 2
questions_per_image: 4
per_device_train_batch_size: 4
gradient_accumulation_steps: 8
per_device_eval_batch_size: 8
