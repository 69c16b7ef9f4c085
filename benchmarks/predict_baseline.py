"""A plain fp32 PyTorch loop over a folder of images: python predict_baseline.py WEIGHTS FOLDER OUT.csv"""

import csv
import os
import sys

import torch
from torch.utils.data import DataLoader
from torchvision import datasets, models, transforms

if __name__ == "__main__":
    weights_file, folder, out = sys.argv[1:]
    weights = torch.load(weights_file)
    model = models.resnet18(num_classes=len(weights["fc.bias"]))
    model.load_state_dict(weights)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model.to(device).eval()
    normalize = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    images = datasets.ImageFolder(
        folder, transforms.Compose([transforms.Resize((224, 224)), transforms.ToTensor(), normalize])
    )
    paths = (path for path, _ in images.samples)
    with torch.inference_mode(), open(out, "w", newline="") as file:  # noqa: PTH123
        writer = csv.writer(file)
        writer.writerow(["path", "class", "confidence"])
        for batch, _ in DataLoader(images, batch_size=32, num_workers=min(os.cpu_count() or 1, 8)):
            confidences, classes = model(batch.to(device)).softmax(dim=1).max(dim=1)
            for number, confidence in zip(classes.tolist(), confidences.tolist(), strict=True):
                writer.writerow([next(paths), number, confidence])
