"""Put a run together: a backbone, the methods around it, and the trainer that fits."""

from modeling_mscg import BankRefreshCallback, MSCGTrainer, RetrievalAugmentedVQA
from modeling_pdgh import PDGHForVQA, PDGHTrainer
from robust_vqa.backbones import build_cfr, build_updn, build_vlm
from robust_vqa.backbones.modeling_vqa import VQABackbone
from robust_vqa.backbones.processing_vqa import VQAProcessor
from robust_vqa.data import VQAData
from robust_vqa.errors import InputError
from robust_vqa.training import VQATrainer, list_answers, list_labels, training_words
from robust_vqa.training.precomputed import convert_features, feature_size
from robust_vqa_cli.run_arguments import Arguments


def build_model(arguments: Arguments, data: VQAData) -> tuple[VQABackbone, VQAProcessor]:
    run, options, training = arguments.run, arguments.options, arguments.training
    if data.region_features and run.backbone == "vlm":
        raise InputError("A vision-language model reads pictures: drop --region_features, or use updn or cfr.")
    if training.activation_checkpointing and run.backbone != "vlm":
        raise InputError(f"--activation_checkpointing needs --backbone vlm: {run.backbone} stores few activations.")
    answers = list_answers(data, run.max_answers) if run.backbone != "vlm" or "pdgh" in options else []

    model: VQABackbone
    processor: VQAProcessor
    if run.backbone == "vlm":
        precision = "bfloat16" if training.bf16 else "float16" if training.fp16 else "float32"
        model, processor = build_vlm(device=training.device, **{"base_dtype": precision} | options["vlm"])
    else:
        given = dict(options[run.backbone])
        if data.region_features:
            given["feature_size"] = feature_size(convert_features(data.region_features))
        if given.get("glove_file"):
            given["words"] = training_words(data)
        if run.backbone == "cfr":
            model, processor = build_cfr(answers, list_labels(data), **given)
        else:
            model, processor = build_updn(answers, **given)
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
