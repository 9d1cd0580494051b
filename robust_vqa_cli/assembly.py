"""Put a run together: a backbone, the methods around it, and the trainer that fits."""

from modeling_mscg import BankRefreshCallback, MSCGConfig, MSCGTrainer, RetrievalAugmentedVQA
from modeling_mscg.bank import require_objects
from modeling_pdgh import PDGHForVQA, PDGHTrainer
from robust_vqa.backbones import build_updn, build_vlm
from robust_vqa.backbones.modeling_vqa import VQABackbone
from robust_vqa.backbones.processing_vqa import VQAProcessor
from robust_vqa.data import VQAData
from robust_vqa.errors import InputError
from robust_vqa.training import VQATrainer, list_answers
from robust_vqa_cli.run_arguments import Arguments


def build_model(arguments: Arguments, data: VQAData) -> tuple[VQABackbone, VQAProcessor]:
    run, options, training = arguments.run, arguments.options, arguments.training
    if "mscg" in options:
        require_objects(data, options["mscg"].get("region_weight", MSCGConfig.region_weight))
    if training.activation_checkpointing and run.backbone != "vlm":
        raise InputError(f"--activation_checkpointing needs --backbone vlm: {run.backbone} stores few activations.")
    answers = list_answers(data, run.max_answers) if run.backbone != "vlm" or "pdgh" in options else []

    model: VQABackbone
    processor: VQAProcessor
    if run.backbone == "vlm":
        precision = "bfloat16" if training.bf16 else "float16" if training.fp16 else "float32"
        model, processor = build_vlm(device=training.device, **{"base_dtype": precision} | options["vlm"])
    else:
        model, processor = build_updn(answers, **options["updn"])
    if "mscg" in options:
        model = RetrievalAugmentedVQA.wrap(model, **options["mscg"])
    if "pdgh" in options:
        model = PDGHForVQA.wrap(model, answers, **options["pdgh"])
    return model, processor


def build_trainer(arguments: Arguments, data: VQAData) -> VQATrainer:
    model, processor = build_model(arguments, data)
    methods = arguments.run.methods
    trainer_class = PDGHTrainer if "pdgh" in methods else MSCGTrainer if "mscg" in methods else VQATrainer
    trainer = trainer_class(model=model, args=arguments.training, data=data, processing_class=processor)
    if methods == ["mscg", "pdgh"]:
        trainer.add_callback(BankRefreshCallback(trainer))
    return trainer
