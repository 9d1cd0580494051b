"""Small files in each benchmark's layout."""

import json

from tiny import picture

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
            if tier == "val":
                self.write(
                    "val_all_questions.json",
                    {key: row | {"question": "Is the cat a dog?"} for key, row in records.items()},
                )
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
