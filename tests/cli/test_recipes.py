"""Recipes: how they are read, and that each one runs on small files in its benchmark's own layout."""

import json
from pathlib import Path

import pytest
import yaml
from tiny import picture

from robust_vqa_cli.run_arguments import parse_arguments

RECIPES = sorted((Path(__file__).parents[2] / "examples/recipes").glob("*.yaml"))
ASKED = [("What color is the dog?", "red"), ("Is there a dog?", "yes"), ("Is there a cat?", "no")]


class Layouts:
    """Writes a few questions about a few pictures, as each benchmark's authors lay them out."""

    def __init__(self, folder):
        self.folder, self.pictures = folder, 0

    def write(self, name, content):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(json.dumps(content))

    def rows(self, path):
        """Yield the question's number, its picture's, its text and its answer, for three new pictures."""
        for _ in range(3):
            self.pictures += 1
            file = self.folder / path.format(self.pictures)
            file.parent.mkdir(parents=True, exist_ok=True)
            picture(self.pictures).save(file)
            yield from ((self.pictures * 1000 + row, self.pictures, *pair) for row, pair in enumerate(ASKED))

    def gqa(self, dataset):
        common = {"isBalanced": True, "entailed": [], "groups": {"global": "", "local": "a"}}
        common["types"] = {"detailed": "exist", "semantic": "obj", "structural": "verify"}
        dog = {"name": "dog", "x": 1, "y": 2, "w": 30, "h": 20, "attributes": ["red"], "relations": []}
        for tier in ("train", "val", "testdev"):
            records = {
                f"0{number}": {"imageId": f"n{image}", "question": question, "answer": answer, **common}
                for number, image, question, answer in self.rows("images/n{}.jpg")
            }
            self.write(f"{tier}_balanced_questions.json", records)
            graph, items = {"width": 64, "height": 48, "objects": {"1": dog}}, list(records.items())
            if tier != "testdev":
                self.write(f"{tier}_sceneGraphs.json", {record["imageId"]: graph for record in records.values()})
            if tier != "train" and dataset == "gqa-ood":
                self.write(f"ood_{tier}_head.json", dict(items[:5]))
                self.write(f"ood_{tier}_tail.json", dict(items[5:]))
            if tier == "val" and dataset == "gqa-mscg":
                for subset, item in zip(["LL", "VV", "LV", "LL_VV", "LL_LV", "VV_LV", "LL_VV_LV"], items, strict=False):
                    self.write(f"mscg/mscg_{subset}.json", dict([item]))

    def vqa(self, dataset):
        for split, subset in (("train", "train2014"), ("test", "val2014")):
            rows = list(self.rows(f"{subset}/COCO_{subset}_{{:012d}}.jpg"))
            questions = [
                {"question_id": number, "image_id": image, "question": text} for number, image, text, _ in rows
            ]
            kinds = {"question_type": "is there", "answer_type": "other"}
            annotations = [{"question_id": row[0], "answers": [{"answer": row[3]}] * 10, **kinds} for row in rows]
            if dataset.startswith("vqa-cp"):
                name = f"vqacp_{dataset[-2:]}_{split}"
                self.write(f"{name}_questions.json", [question | {"coco_split": subset} for question in questions])
                self.write(f"{name}_annotations.json", annotations)
            else:
                self.write(f"v2_OpenEnded_mscoco_{subset}_questions.json", {"questions": questions})
                self.write(f"v2_mscoco_{subset}_annotations.json", {"annotations": annotations})
        if dataset == "vqa-ce":
            self.write("counterexamples.json", [rows[0][0]])
            self.write("hard.json", [rows[1][0]])

    def slake(self, dataset):
        for split in ("train", "val", "test"):
            records = [
                {"question_id": number, "img_name": f"xmlab{image}/source.jpg", "question": text, "answer": answer}
                | {"q_lang": "en", "answer_type": "OPEN"}
                for number, image, text, answer in self.rows("imgs/xmlab{}/source.jpg")
            ]
            self.write(f"{split}.json", records)


def test_flags_override_a_recipe_however_it_was_saved(tmp_path):
    text = "\ufeff# mine\r\nMethod: pdgh\r\n\r\nlearning_rate: 3e-4\r\nmargins: no\r\nseed: 3\r\neval_strategy: no\r\n"
    (tmp_path / "recipe.yaml").write_bytes(text.encode())
    arguments = parse_arguments([str(tmp_path / "recipe.yaml"), "--seed=4", f"--output_dir={tmp_path}"])
    assert (arguments.run.method, arguments.training.learning_rate, arguments.training.seed) == ("pdgh", 3e-4, 4)
    assert arguments.options["pdgh"] == {"margins": False}


@pytest.mark.parametrize(
    ("text", "message"),
    [("seed: 1\nseed: 2", "seed twice"), ("- seed", "flag: value"), ("a: [", "line 1"), ("epochs: 2", "--epochs")],
)
def test_a_faulty_recipe_is_refused(refused, run, tmp_path, text, message):
    (tmp_path / "recipe.yaml").write_text(text)
    assert message in refused("train", tmp_path / "recipe.yaml", "--output_dir", tmp_path / "run")


@pytest.mark.parametrize("path", RECIPES, ids=lambda path: path.stem)
def test_every_recipe_runs(run, path, updn_options, model_flags, tiny_vlm, tiny_lxmert, colour_data, tmp_path):
    recipe, data = yaml.safe_load(path.read_text()), colour_data
    if dataset := recipe.get("dataset"):
        getattr(Layouts(tmp_path / "data"), dataset.split("-")[0])(dataset)
        data = ["--data_dir", tmp_path / "data"]
    # Tiny models take the place of those that the recipe names.
    flags = model_flags("qwen2_5_vl" if recipe["backbone"] == "vlm" else recipe["backbone"])
    if "lxmert_name_or_path" in recipe:
        flags = [flag for flag in flags if not flag.startswith(("--text_model", "--hidden_size"))]
        flags.append(f"--lxmert_name_or_path={tiny_lxmert}")
    if "captioner" in recipe:
        flags += [f"--captioner={tiny_vlm('idefics3')}", f"--keyword_model={updn_options['text_model']}"]
    if recipe.get("method") == "mscg":
        flags.append(f"--label_model={updn_options['vision_encoder']}")
    run("train", path, *flags, *data, "--max_steps=2", "--output_dir", tmp_path / "run")

    log = json.loads((tmp_path / "run/trainer_state.json").read_text())["log_history"][0]
    assert log["loss"] > 0
    assert ("loss_prompt" in log, "region_shift" in log) == ("captioner" in recipe, "mscg" in recipe.get("method", ""))
    assert json.loads((tmp_path / "run/test_results.json").read_text())["test_questions"] >= 7
