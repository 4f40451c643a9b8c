"""The models of each suite, and building those that are too large to download."""

import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from .paths import ROOT
from .unseen_models import HELD_OUT, NETWORKS, files

KERAS = ("ResNet50", "InceptionV3", "EfficientNetB0", "MobileNetV3Large", "MobileNetV2")
TORCH = ("resnet50", "mobilenet_v2", "vit_b_32")

# The arguments with which build_models.py makes each file.
RECIPES = {
    **{f"{n.lower()}_{kind}.tflite": ("keras", n) for n in KERAS for kind in ("f32", "i8")},
    **{f"encoder_4x256x128_{kind}.tflite": ("encoder", "4x256x128") for kind in ("f32", "dyn")},
    **{f"{name}_f32.onnx": ("torch", name) for name in TORCH},
}
# These are run only when asked for. unseen_models.py builds them, in a folder of their own.
UNSEEN = {
    "unseen-integer": files(NETWORKS, "i8", "dyn"),
    "unseen-float": files(NETWORKS, "f32"),
    "held-out": files(HELD_OUT, "i8", "dyn", "f32"),
}

SUITES = {
    "integer": (
        "mobilenet_v2_i8.tflite",
        "mobilenet_v2_u8.tflite",
        "ssd_mobilenet_v1_coco_u8.tflite",
        "ssd_mobilenet_v3_coco_i8.tflite",
        "movenet_lightning_pose_i8.tflite",
        "style_transfer_i8_mixed.tflite",
        "shufflenet_v2_i8.onnx",
        "resnet50_i8.tflite",
        "inceptionv3_i8.tflite",
        "efficientnetb0_i8.tflite",
        "mobilenetv3large_i8.tflite",
        "encoder_4x256x128_dyn.tflite",
    ),
    "float": (
        "mobilenet_v1_025_224_f32.tflite",
        "deeplabv3_seg_f32.tflite",
        "face_detect_short_f16.tflite",
        "palm_detect_lite_f16.tflite",
        "hand_landmark_lite_f16.tflite",
        "selfie_seg_f16.tflite",
        "basic_pitch_f32.tflite",
        "conformer_f32.tflite",
        "ultraface_rfb320_f32.onnx",
        "yunet_face_dynamic_f32.onnx",
        *(name for name in RECIPES if "_f32." in name),
    ),
    "small": (
        "tiny_kws_i8.tflite",
        "tiny_kws_hybrid.tflite",
        "tiny_resnet_cifar_i8.tflite",
        "tiny_resnet_cifar_f32.tflite",
        "micro_speech_i8.tflite",
        "kws_ds_cnn_16x8.tflite",
        "kws_lstm_unrolled_i8.tflite",
        "mnist_lstm_f32.tflite",
        "mnist_lstm_i8.tflite",
        "dtln_stage2_hybrid.tflite",
        "wakeword_gru_while_f32.tflite",
        "silero_vad_f32.onnx",
        "gtcrn_denoise_gru_f32.onnx",
    ),
}


def build_missing(paths: Iterable[Path], folder: Path) -> None:
    """The converters take gigabytes, and get an environment of their own in the folder."""
    missing = {
        ("bench.build_models", folder, *RECIPES[path.name])
        if path.name in RECIPES
        else ("bench.unseen_models", path.parent, path.suffix)
        for path in paths
        if not path.exists()
    }
    if not missing:
        return
    environment = folder / "venv"
    python = environment / "bin" / "python"
    print(f"Installing TensorFlow and PyTorch into {environment}", file=sys.stderr)
    subprocess.run([sys.executable, "-m", "venv", environment], check=True)
    requirements = ROOT / "bench" / "requirements-models.txt"
    subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", requirements], check=True)
    for module, target, *names in sorted(missing):
        print("Building", *names, file=sys.stderr)
        command = [str(python.absolute()), "-m", str(module), str(Path(target).absolute()), *names]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd=ROOT)
