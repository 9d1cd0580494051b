# Qwen2.5-VL-7B with 4-bit LoRA on a 24 GB card, at the rank of Qwen's own recipe.
# Add your data flags, a --method and --output_dir.
backbone: vlm
model_name_or_path: Qwen/Qwen2.5-VL-7B-Instruct
load_in_4bit: true
activation_checkpointing: true
max_pixels: 401408 # 512 image tokens
lora_rank: 64
lora_alpha: 16
lora_dropout: 0.05
learning_rate: 1.0e-4
num_train_epochs: 2
questions_per_image: 4
per_device_train_batch_size: 16
gradient_accumulation_steps: 2
per_device_eval_batch_size: 16
